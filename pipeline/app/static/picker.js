// The dialog in which any class can be chosen by typing, or a new one added.

import { store } from "./api.js";
import { el, fill, openDialog } from "./dom.js";
import { joined, partsOf } from "./labels.js";

/** Resolves to the chosen label, or to null. With several labels, `toggled` starts changed. */
export function pickLabel(current, toggled) {
  const { classes, is_multilabel: isMultilabel } = store.overview;
  const parts = new Set(partsOf(current));
  const input = el("input", { placeholder: "Type to find a class", ariaLabel: "Class" });
  const list = el("div.options");
  let [options, active, result] = [[], -1, null];

  function toggle(name) {
    parts.delete(`?${name}`);
    if (!parts.delete(name)) parts.add(name);
  }

  function finish(label) {
    result = label;
    dialog.close();
  }

  function pick(name) {
    if (!isMultilabel) return finish(name);
    toggle(name);
    input.value = "";
    search();
    input.focus();
  }

  const known = () => [...new Set([...classes, ...[...parts].filter((p) => p[0] !== "?")])];

  function search() {
    const typed = input.value.trim();
    const wanted = typed.toLowerCase();
    const rank = (name) => name.toLowerCase().indexOf(wanted) - (name.toLowerCase() === wanted);
    options = known().filter((name) => name.toLowerCase().includes(wanted));
    options.sort((a, b) => rank(a) - rank(b));
    // A new class is never the one that Enter takes, so that a slip cannot make one.
    active = typed && options.length ? 0 : -1;
    if (typed && options[0]?.toLowerCase() !== wanted) options.push(typed);
    draw();
  }

  function draw() {
    const names = new Set(known());
    const rows = options.map((name, place) =>
      el(
        place === active ? "button.active" : "button",
        { tabIndex: -1, ariaPressed: String(parts.has(name)), onclick: () => pick(name) },
        names.has(name) ? name : `Add the class “${name}”`,
        parts.has(`?${name}`) && el("span.muted", {}, " (unknown)"),
      ),
    );
    fill(list, rows);
    rows[active]?.scrollIntoView({ block: "nearest" });
  }

  input.oninput = search;
  input.onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.isComposing || !(step || event.key === "Enter")) return;
    event.preventDefault();
    if (step) {
      active = Math.max(0, Math.min(options.length - 1, active + step));
      draw();
    } else if (active >= 0) pick(options[active]);
    else if (isMultilabel && !input.value) finish(joined(parts));
  };

  const hint = isMultilabel ? "Enter ticks a match, and Enter again saves." : "↑ ↓ and Enter";
  const dialog = openDialog(
    isMultilabel ? "Choose the labels" : "Choose the class",
    input,
    list,
    el(
      "footer",
      {},
      el("span.muted", {}, hint),
      el("button", { onclick: () => finish(null) }, "Cancel"),
      isMultilabel && el("button.primary", { onclick: () => finish(joined(parts)) }, "Save"),
    ),
  );
  if (toggled) toggle(toggled);
  search();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(result)));
}
