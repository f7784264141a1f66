// The dialog in which any class can be chosen by typing, or a new one added.

import { el, fill } from "./dom.js";
import { joined, partsOf } from "./labels.js";
import { closeDialog, dialogBox, openDialog, state } from "./state.js";

const same = (a, b) => a.normalize().toLowerCase() === b.normalize().toLowerCase();

/** The classes that begin with the text, the text itself if it is new, and those that hold it. */
function matches(typed, known) {
  const at = (name) => name.toLowerCase().indexOf(typed.toLowerCase());
  const exact = known.includes(typed) ? typed : known.find((name) => same(name, typed));
  const others = known.filter((name) => name !== exact);
  const [begin, hold] = [others.filter((n) => at(n) === 0), others.filter((n) => at(n) > 0)];
  const names = exact ? [exact, ...begin, ...hold] : [...begin, typed, ...hold];
  return { names: names.filter(Boolean), isExact: Boolean(exact) };
}

/**
 * `current()` gives the label as it stands. `save(label, added)` gets the new one and the classes
 * that it adds, and returns whether it took it. With several labels, `toggled` starts changed.
 */
export function pickLabel(title, current, save, toggled) {
  const { classes, is_multilabel: isMultilabel } = state.overview;
  const changed = new Set(toggled && [toggled]);
  const input = el("input", { placeholder: "Type to find a class", ariaLabel: "Class" });
  const list = el("div.options");
  let [options, active] = [[], -1];

  function parts() {
    const before = partsOf(current());
    const kept = before.filter((part) => !changed.has(part.replace(/^\?/, "")));
    return [...kept, ...[...changed].filter((name) => !before.includes(name))];
  }

  function finish(names) {
    const added = names.filter((name) => !classes.includes(name.replace(/^\?/, "")));
    if (save(isMultilabel ? joined(names) : names[0], added)) closeDialog();
  }

  function pick(name) {
    if (!isMultilabel) return finish([name]);
    if (!changed.delete(name)) changed.add(name);
    input.value = "";
    search();
    input.focus();
  }

  /** Only a name that was typed in full is taken at once. Any other is pointed at first. */
  function enter() {
    if (active >= 0) pick(options[active]);
    else if (input.value.trim()) point(0);
    else if (isMultilabel) finish(parts());
  }

  /** What was typed but not yet ticked counts too. */
  function saveAll() {
    if (input.value.trim() && active < 0) return point(0);
    if (input.value.trim() && !parts().includes(options[active])) pick(options[active]);
    finish(parts());
  }

  function search() {
    const { names, isExact } = matches(input.value.trim(), [...new Set([...classes, ...changed])]);
    options = names;
    point(isExact ? 0 : -1);
  }

  function point(place) {
    active = place;
    const ticked = parts();
    const rows = options.map((name, row) =>
      el(
        row === active ? "button.active" : "button",
        { tabIndex: -1, ariaPressed: String(ticked.includes(name)), onclick: () => pick(name) },
        classes.includes(name) || changed.has(name) ? name : `Add the class “${name}”`,
        ticked.includes(`?${name}`) && el("span.muted", {}, " (unknown)"),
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
    if (step) point(Math.max(0, Math.min(options.length - 1, active + step)));
    else if (!event.repeat) enter();
  };

  const hint = `Enter points at a match, and Enter again ${isMultilabel ? "ticks" : "saves"} it.`;
  const footer = el(
    "footer",
    {},
    el("span.muted", {}, hint),
    el("button", { onclick: closeDialog }, "Cancel"),
    isMultilabel && el("button.primary", { onclick: saveAll }, "Save"),
  );
  search();
  openDialog(() => dialogBox(title, input, list, footer));
}
