// Small helpers for building pages. Names only ever become text nodes, never markup.

const KEY_CAPS = { ArrowLeft: "←", ArrowRight: "→", Escape: "Esc", Enter: "Enter" };

/** An element such as "div.card.wide", with properties and children. Empty children are dropped. */
export function el(description, properties = {}, ...children) {
  const [tag, ...classes] = description.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

export const figure = (number) => number.toLocaleString("en");

export const count = (number, noun) => `${figure(number)} ${noun}${number === 1 ? "" : "s"}`;

export const percent = (share) => `${Math.round(100 * share)}%`;

/** A button that the page presses when its key is typed. */
export function keyButton(key, text, onclick, kind = "") {
  const cap = el("kbd", { ariaHidden: "true" }, KEY_CAPS[key] ?? key.toUpperCase());
  const button = el(`button${kind}`, { onclick }, cap, text && el("span", {}, text));
  button.setAttribute("aria-keyshortcuts", key);
  return button;
}

export const notice = (title, ...children) =>
  el("section.notice", {}, el("h2", {}, title), children);

let toastTimer;

export function toast(message, isError = false) {
  const box = fill(document.querySelector("#toast"), message);
  box.className = isError ? "shown error" : "shown";
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => box.classList.remove("shown"), isError ? 9000 : 2000);
}
