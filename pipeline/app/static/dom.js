// Small helpers for building pages. Names only ever become text nodes, never markup.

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

export const count = (number, noun) =>
  `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

/** A button that the page presses when its key is typed. */
export function keyButton(key, text, onclick, kind = "") {
  const shown = { ArrowLeft: "←", ArrowRight: "→", Escape: "Esc" }[key] ?? key.toUpperCase();
  const cap = el("kbd", { ariaHidden: "true" }, shown);
  const button = el(`button${kind}`, { onclick }, cap, text && el("span", {}, text));
  button.setAttribute("aria-keyshortcuts", key);
  return button;
}

/** Shows a modal dialog, which is removed when it closes. */
export function openDialog(title, ...children) {
  const dialog = el("dialog", { ariaLabel: title }, el("h2", {}, title), children);
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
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
