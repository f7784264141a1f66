// A grid of images by class, group or split, or of one cell of the confusion matrix.

import { listCards, listKeys, read } from "./api.js";
import { cellName } from "./confusion.js";
import { count, el, notice } from "./dom.js";
import { inspector } from "./inspector.js";
import { tile } from "./labels.js";
import { show, state } from "./state.js";

const PAGE = 60;
const MOST_GROUPS_LISTED = 2000;
const PARTS = { all: "All images", train: "Training set", test: "Test set", chosen: "My choices" };

function filters(selection, facets, total) {
  const change = (name) => (event) => {
    const changed = Object.entries({ ...selection, [name]: event.target.value });
    location.hash = `browse?${new URLSearchParams(changed.filter(([, value]) => value))}`;
  };
  const menu = (name, ariaLabel, options) => {
    const entries = options.map(([value, text]) =>
      el("option", { value, selected: value === selection[name] }, text),
    );
    return el("select", { ariaLabel, onchange: change(name) }, entries);
  };
  const group = el("input", {
    type: "search",
    placeholder: "Any group",
    ariaLabel: "Group",
    value: selection.group ?? "",
    onchange: change("group"),
  });
  group.setAttribute("list", "groups");
  const groups = facets.groups
    .slice(0, MOST_GROUPS_LISTED)
    .map(([name, size]) => new Option(count(size, "image"), name));
  const classes = state.overview.classes.map((name) => [name, name]);
  return el(
    "div.filters",
    {},
    selection.row
      ? el("h2", {}, cellName(selection))
      : [
          menu("among", "Images", Object.entries(PARTS)),
          menu("label", "Class", [["", "Any class"], ...classes]),
        ],
    groups.length > 0 && [group, el("datalist", { id: "groups" }, groups)],
    el("span.muted", {}, count(total, "image")),
  );
}

export async function browseView(selection) {
  const [keys, facets] = await Promise.all([listKeys(selection), read("facets")]);
  const ending = () => notice("That was the last");
  const back = (place) => show({ draw: () => draw(Math.min(place, keys.length - 1)) });
  const open = (place) => show(inspector({ keys: [...keys], ending, back }, place));

  /** Tiles come as the user scrolls, and at once as far as `focus`. */
  function draw(focus = -1) {
    const [grid, end] = [el("div.grid"), el("div.end")];
    const page = el("div.page", {}, filters(selection, facets, keys.length), grid, end);
    async function extend() {
      watcher.disconnect();
      const start = grid.children.length;
      const cards = await listCards(keys.slice(start, start + PAGE));
      grid.append(...cards.map((card, at) => tile(card, () => open(start + at))));
      if (grid.children.length <= focus) return page.isConnected && extend();
      if (focus >= start) grid.children[focus].focus();
      if (grid.children.length < keys.length) watcher.observe(end);
    }
    const onSight = (entries) => entries.at(-1).isIntersecting && extend();
    const watcher = new IntersectionObserver(onSight, { root: page, rootMargin: "600px" });
    if (keys.length) extend();
    return page;
  }

  return { draw };
}
