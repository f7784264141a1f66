// Beside a batch: the score so far, the classes, and the state of the folder.

import { read } from "./api.js";
import { decide } from "./deciding.js";
import { count, el, figure, percent } from "./dom.js";
import { closeDialog, dialogBox, openDialog, region, state } from "./state.js";

const [WIDTH, HEIGHT, LEFT, BELOW, MARGIN] = [320, 120, 36, 20, 8];

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** Test accuracy against the number of labels. */
function chart(points) {
  const [most, last] = points.at(-1);
  const floor = Math.min(0.8, Math.floor(10 * Math.min(...points.map((point) => point[1]))) / 10);
  const x = (n) => LEFT + ((WIDTH - LEFT - MARGIN) * n) / most;
  const y = (share) => MARGIN + ((HEIGHT - BELOW - MARGIN) * (1 - share)) / (1 - floor);
  const text = (left, top, anchor, words) =>
    svg("text", { x: left, y: top, "text-anchor": anchor }, words);
  const level = (share) => [
    svg("line", { x1: LEFT, x2: x(most), y1: y(share), y2: y(share) }),
    text(LEFT - 5, y(share) + 4, "end", percent(share)),
  ];
  const about = `Accuracy went from ${percent(points[0][1])} to ${percent(last)}.`;
  return svg(
    "svg",
    { class: "chart", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": about },
    ...[floor, (floor + 1) / 2, 1].flatMap(level),
    text(LEFT, HEIGHT - 3, "start", "0"),
    text(x(most), HEIGHT - 3, "end", count(most, "label")),
    svg("polyline", { points: points.map(([n, share]) => `${x(n)},${y(share)}`).join(" ") }),
    svg("circle", { cx: x(most), cy: y(last), r: 3.5 }),
  );
}

function scoreSection({ score, curve }) {
  const { n_needed: needed } = state.overview.labelling;
  const link = el("a", { href: "#test" }, "Label the test set");
  const range = () => `${percent(score.low)} to ${percent(score.high)}`;
  const waiting = needed ? `A score needs ${count(needed, "more test label")}. ` : "None yet. ";
  return el(
    "section",
    {},
    el("h3", {}, "Accuracy of the guesses"),
    score
      ? [
          el("p.label", {}, percent(score.value)),
          el("p.hint", {}, `Likely ${range()}, on ${count(score.n_images, "test image")}.`),
          curve.length > 1 && chart(curve),
        ]
      : el("p", {}, waiting, link),
  );
}

/** Adds a class or, given `old`, renames it. Giving it another class's name merges the two. */
function editClass(old, next) {
  const input = el("input", { value: old ?? "", ariaLabel: "Name", required: true });
  const button = el("button.primary", {}, old ? "Rename" : "Add");
  const typed = () => input.value.trim().toLowerCase();
  const twin = () => state.overview.classes.find((n) => n !== old && n.toLowerCase() === typed());
  input.oninput = () => old && (button.textContent = twin() ? `Merge into ${twin()}` : "Rename");
  function onsubmit(event) {
    event.preventDefault();
    const name = twin() ?? input.value.trim();
    const done = old ? `${old} is now ${name}` : `Added ${name}`;
    if (!decide("classes", { old, name, merges: Boolean(twin()) }, { subject: name, done })) return;
    closeDialog();
    next({ guess: name });
  }
  const hint = old ? "To merge two classes, give one the other's name." : "Plain words guess best.";
  const cancel = el("button", { type: "button", onclick: closeDialog }, "Cancel");
  const footer = el("footer", {}, el("span.muted", {}, hint), cancel, button);
  const title = old ? `Rename or merge ${old}` : "Add a class";
  openDialog(() => dialogBox(title, el("form", { onsubmit }, input, footer)));
  input.select();
}

function classSection({ sizes }, next) {
  const isOwn = Boolean(state.overview.labelling);
  const rows = sizes.map(([name, size]) => {
    const offer = { title: `Show likely images of ${name}`, onclick: () => next({ guess: name }) };
    const edit = { ariaLabel: `Rename or merge ${name}`, onclick: () => editClass(name, next) };
    return el(
      "li",
      {},
      el("button", offer, el("span", {}, name), el(size ? "b" : "b.muted", {}, figure(size))),
      isOwn && el("button.edit", { ...edit, title: edit.ariaLabel }, "✎"),
    );
  });
  const add = el("button.link", { onclick: () => editClass(undefined, next) }, "Add a class");
  const table = el("a", { href: "/api/labels.csv", download: "labels.csv" }, "Save the labels");
  const tools = el("div.spread", {}, isOwn && add, table);
  return el("section", {}, el("h3", {}, "Training labels"), tools, el("ul.classes", {}, rows));
}

function showRefused() {
  const list = el("div.options");
  const line = ([name, reason]) => el("p", {}, el("b", {}, name), `: ${reason}`);
  const close = el("footer", {}, el("button.primary", { onclick: closeDialog }, "Close"));
  openDialog(() => dialogBox("Files that are not offered", list, close));
  read("folder/refused").then((files) => list.append(...files.map(line)));
}

function folderSection() {
  const { n_read: read, n_files: total, n_refused: refused, task, error } = state.overview.pool;
  const reading = task && (read ? `${task}: ${figure(read)} of ${figure(total)}` : `${task}…`);
  return [
    (error || reading) && el("p.hint", {}, error || reading),
    refused > 0 && el("button.link", { onclick: showRefused }, `${count(refused, "file")} not offered`),
  ];
}

/** `next(asked)` shows another batch. */
export function progressPanel(progress, next) {
  const folder = region(el("section"), () => [JSON.stringify(state.overview.pool)], folderSection);
  const score = state.overview.labelling && scoreSection(progress);
  return el("aside", {}, score, folder, classSection(progress, next));
}
