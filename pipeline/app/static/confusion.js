// The confusion matrix of the training images. Each cell leads to its images.

import { read } from "./api.js";
import { count, el, fill } from "./dom.js";
import { region, state } from "./state.js";

const MOST_COLUMNS = 30;
const MOST_LISTED = 100;

export const cellName = ({ row, column }) =>
  state.overview.is_multilabel ? `${row}: ${column}` : `Labelled ${row}, predicted ${column}`;

// By name, since a new class moves the others.
const linkTo = ({ row, column }) => `#browse?${new URLSearchParams({ row, column })}`;

function matrix(confusion, mistakes) {
  const { rows, columns, cells } = confusion;
  const places = rows.map(() => columns.map(() => el("td")));
  for (const cell of cells) {
    const title = `${cellName(cell)}: ${count(cell.count, "image")}`;
    const properties = { href: linkTo(cell), title, ariaLabel: title };
    const link = el(cell.is_right ? "a.right" : "a.wrong", properties, String(cell.count));
    if (!cell.is_right) link.style.setProperty("--weight", cell.count / mistakes[0].count);
    places[rows.indexOf(cell.row)][columns.indexOf(cell.column)].append(link);
  }
  const heads = columns.map((name) => el("th", { scope: "col" }, el("span", {}, name)));
  const lines = rows.map((name, row) =>
    el("tr", {}, el("th", { scope: "row" }, name), places[row]),
  );
  return el("div.scroll", {}, el("table.matrix", {}, el("tr", {}, el("td"), heads), lines));
}

function draw(confusion) {
  const mistakes = confusion.cells.filter((cell) => !cell.is_right);
  mistakes.sort((a, b) => b.count - a.count);
  const hasMatrix = confusion.columns.length <= MOST_COLUMNS;
  const link = (cell) =>
    el("a", { href: linkTo(cell) }, el("span", {}, cellName(cell)), el("b", {}, `${cell.count}`));
  const listed = mistakes.slice(0, hasMatrix ? 12 : MOST_LISTED).map(link);
  const about = "The training images out of fold, with the labels of the last training.";
  const heading = [el("h2", {}, "Labels down, predictions across"), el("p.muted", {}, about)];
  return [
    hasMatrix && el("section", {}, heading, matrix(confusion, mistakes)),
    el("section.mistakes", {}, el("h2", {}, "Commonest mistakes"), listed),
  ];
}

/** It follows each new model, and keeps its place on the page meanwhile. */
export async function confusionView() {
  const page = el("div.page.confusion");
  function load() {
    read("facets").then(({ confusion }) => fill(page, draw(confusion)));
  }
  return { draw: () => [page, region(el("div"), () => [state.overview.version], load)] };
}
