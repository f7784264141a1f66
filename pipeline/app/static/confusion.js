// The confusion matrix of the training images. Each cell leads to its images.

import { call, store } from "./api.js";
import { count, el, fill } from "./dom.js";

const MOST_COLUMNS = 30;
const MOST_LISTED = 100;

export function cellName({ rows, columns }, row, column) {
  return store.overview.is_multilabel
    ? `${rows[row]}: ${columns[column]}`
    : `Labelled ${rows[row]}, predicted ${columns[column]}`;
}

const linkTo = (cell) => `#browse?row=${cell.row}&column=${cell.column}`;

function matrix(confusion, mistakes) {
  const { rows, columns, cells } = confusion;
  const places = rows.map(() => columns.map(() => el("td")));
  for (const cell of cells) {
    const title = `${cellName(confusion, cell.row, cell.column)}: ${count(cell.count, "image")}`;
    const properties = { href: linkTo(cell), title, ariaLabel: title };
    const link = el(cell.is_right ? "a.right" : "a.wrong", properties, String(cell.count));
    if (!cell.is_right) link.style.setProperty("--weight", cell.count / mistakes[0].count);
    places[cell.row][cell.column].append(link);
  }
  const heads = columns.map((name) => el("th", { scope: "col" }, el("span", {}, name)));
  const lines = rows.map((name, row) =>
    el("tr", {}, el("th", { scope: "row" }, name), places[row]),
  );
  return el("div.scroll", {}, el("table.matrix", {}, el("tr", {}, el("td"), heads), lines));
}

export async function showConfusion(view) {
  const { confusion } = await call("facets");
  const mistakes = confusion.cells.filter((cell) => !cell.is_right);
  mistakes.sort((a, b) => b.count - a.count);
  const hasMatrix = confusion.columns.length <= MOST_COLUMNS;
  const listed = mistakes.slice(0, hasMatrix ? 12 : MOST_LISTED).map((cell) => {
    const name = cellName(confusion, cell.row, cell.column);
    return el("a", { href: linkTo(cell) }, el("span", {}, name), el("b", {}, String(cell.count)));
  });
  const about = "The training images out of fold, with the labels of the last training.";
  fill(
    view,
    el(
      "div.page.confusion",
      {},
      hasMatrix &&
        el(
          "section",
          {},
          el("h2", {}, "Labels down, predictions across"),
          el("p.muted", {}, about),
          matrix(confusion, mistakes),
        ),
      el("section.mistakes", {}, el("h2", {}, "Commonest mistakes"), listed),
    ),
  );
}
