// A grid of images by class, group or split, or of one cell of the confusion matrix.

import { call, listCards, listKeys, store } from "./api.js";
import { count, el, fill, notice } from "./dom.js";
import { cellName } from "./confusion.js";
import { Inspector } from "./inspector.js";
import { tile } from "./labels.js";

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
  const classes = store.overview.classes.map((name) => [name, name]);
  return el(
    "div.filters",
    {},
    selection.row
      ? el("h2", {}, cellName(facets.confusion, selection.row, selection.column))
      : [
          menu("among", "Images", Object.entries(PARTS)),
          menu("label", "Class", [["", "Any class"], ...classes]),
        ],
    groups.length > 0 && [group, el("datalist", { id: "groups" }, groups)],
    el("span.muted", {}, count(total, "image")),
  );
}

export async function showBrowser(view, selection) {
  const [keys, facets] = await Promise.all([listKeys(selection), call("facets")]);
  const [grid, end] = [el("div.grid"), el("div.end")];
  const page = el("div.page", {}, filters(selection, facets, keys.length), grid, end);
  const tileAt = (card, place) => tile(card, () => inspect(place));

  async function inspect(place) {
    const scrolled = page.scrollTop;
    async function onBack() {
      fill(view, page).firstChild.scrollTop = scrolled;
      // Labels may have changed anywhere in the grid.
      for (let start = 0; start < grid.children.length; start += PAGE) {
        const cards = await listCards(keys.slice(start, start + PAGE));
        for (const [at, card] of cards.entries()) {
          grid.children[start + at].replaceWith(tileAt(card, start + at));
        }
      }
      grid.children[place].focus({ preventScroll: true });
    }
    const inspector = new Inspector(keys, { onBack, ending: () => notice("That was the last") });
    await inspector.show(place);
    fill(view, inspector.element);
  }

  const watcher = new IntersectionObserver(
    async (entries) => {
      if (!entries.at(-1).isIntersecting) return;
      watcher.disconnect();
      const start = grid.children.length;
      const cards = await listCards(keys.slice(start, start + PAGE));
      grid.append(...cards.map((card, at) => tileAt(card, start + at)));
      if (grid.children.length < keys.length) watcher.observe(end);
    },
    { root: page, rootMargin: "600px" },
  );
  fill(view, page);
  if (keys.length) watcher.observe(end);
}
