// A screenful of similar images under one guess: untick the wrong ones, and confirm the rest.

import { listCards, write } from "./api.js";
import { label, undoButton } from "./deciding.js";
import { count, el, figure, keyButton, notice } from "./dom.js";
import { inspector } from "./inspector.js";
import { thumbnail, worded } from "./labels.js";
import { pickLabel } from "./picker.js";
import { progressPanel } from "./progress.js";
import { warnings } from "./queues.js";
import { retrainButton } from "./retraining.js";
import { markShown, region, show, showWhenReady, state, update } from "./state.js";

/** All of a batch is on the screen at once, since confirming speaks for each of its images. */
const batchSize = () => (matchMedia("(max-width: 820px), (max-height: 560px)").matches ? 12 : 24);

/** `asked` may name a `guess`, and say which images of the last batch were `wrong` or `passed`. */
export async function batchView(asked = {}) {
  const found = await write("POST", "batch", { ...asked, size: batchSize() });
  return found.images.length ? viewOf(found, new Set()) : emptyView(found.progress);
}

function next(asked) {
  const panel = document.querySelector("main aside");
  const waiting = el("div.batch", {}, el("p.late.muted", {}, "Working out the next guesses…"));
  showWhenReady(() => batchView(asked), () => frame(waiting, panel, [], undoButton()));
}

const frame = (content, panel, buttons, moves) => [
  warnings(),
  el(
    "div.inspector.batches",
    {},
    content,
    panel,
    el("div.actions", {}, el("div.choices", {}, buttons), el("div.moves", {}, moves)),
  ),
];

const oneAtATime = () => keyButton("o", "One at a time", () => (location.hash = "unlabelled"));

function emptyView(progress) {
  function words() {
    const { n_read: read, n_files: total, n_open: open, task, error } = state.overview.pool;
    if (error) return notice("The folder cannot be read", el("p", {}, error));
    const first = "It finds related images and reads the class names, which may need a download.";
    const hint = !total && state.overview.labelling && el("p.muted", {}, first);
    if (task) return notice(task, el("progress", read ? { max: total, value: read } : {}), hint);
    if (!open) return notice("No unlabelled images are left", retrainButton());
    const about = `${count(open, "image")} fit none of the guesses so far.`;
    return notice("No guesses are left", el("p.muted", {}, about), el("div.row", {}, oneAtATime()));
  }

  // With no picture on the screen there is nothing to decide, so the first batch may just come.
  const wasReading = Boolean(state.overview.pool.task);
  function follow() {
    const { task, n_open: open } = state.overview.pool;
    const isReady = wasReading && !state.dialog && (!task || open >= 4 * batchSize());
    if (isReady) setTimeout(() => state.view === view && !state.dialog && next(), 500);
    return words();
  }
  const needs = () => [JSON.stringify(state.overview.pool), state.dialog];
  const view = { again: () => next() };
  view.draw = () => {
    queueMicrotask(() => markShown(view));
    const content = region(el("div.batch"), needs, follow);
    return frame(content, progressPanel(progress, next), [], undoButton());
  };
  return view;
}

function viewOf(batch, unticked) {
  const { guess, images, progress } = batch;
  const ticked = () => images.filter((card) => !unticked.has(card.key));
  const view = { draw, again: () => showWhenReady(afresh) };

  /** With the same ticks, but without the images that have got a label since. */
  async function afresh() {
    const cards = await listCards(images.map((card) => card.key));
    const open = cards.filter((card) => !card.label && card.chosen === null);
    return open.length ? viewOf({ ...batch, images: open }, unticked) : batchView();
  }

  function confirm(text, added) {
    const subject = `${count(ticked().length, "image")} as ${worded(text)}`;
    const words = { added, subject, done: `Saved ${subject}` };
    if (ticked().length && !label(ticked(), text, words)) return false;
    next({ wrong: Object.fromEntries([...unticked].map((key) => [key, text])) });
    return true;
  }

  function tick(keys, isOn) {
    for (const key of keys) isOn ? unticked.delete(key) : unticked.add(key);
    for (const box of document.querySelectorAll(".pick input")) {
      if (box.disabled) unticked.add(box.value);
      box.checked = !unticked.has(box.value);
    }
    update({});
  }

  function tileOf(card) {
    const box = el("input", { type: "checkbox", value: card.key, ariaLabel: card.id });
    const picture = thumbnail(card.key);
    const list = { keys: [card.key], back: view.again, ending: () => void setTimeout(view.again) };
    const enlarge = el("button.enlarge", { ariaLabel: `Enlarge ${card.id}` }, "⤢");
    enlarge.onclick = () => show(inspector(list));
    box.checked = !unticked.has(card.key);
    box.onchange = () => tick([card.key], box.checked);
    const loaded = picture.decode().catch(() => {
      box.disabled = true; // What cannot be seen cannot be confirmed.
      tick([], false);
    });
    return [el("div.pick", { title: card.id }, el("label", {}, picture, box), enlarge), loaded];
  }

  function buttons() {
    const n = ticked().length;
    const text = n ? `Confirm ${figure(n)} as ${worded(guess)}` : `None is ${worded(guess)}`;
    const title = `What are the ${count(n, "ticked image")}?`;
    const other = keyButton("c", "Another class…", () => pickLabel(title, () => guess, confirm));
    const keys = images.map((card) => card.key);
    return [
      keyButton("Enter", text, () => confirm(guess), ".primary"),
      keyButton("a", n ? "Untick all" : "Tick all", () => tick(keys, !n)),
      Object.assign(other, { disabled: !n }),
    ];
  }

  function draw() {
    const tiles = images.map(tileOf);
    const grid = el("div.picks", { tabIndex: -1 }, tiles.map(([tile]) => tile));
    grid.classList.toggle("few", images.length <= 12);
    Promise.all(tiles.map(([, loaded]) => loaded)).then(() => markShown(view));
    queueMicrotask(() => state.dialog || grid.focus({ preventScroll: true }));
    const question = el("h2", {}, "Untick all that are not ", el("b", {}, worded(guess)));
    const passed = images.map((card) => card.key);
    return frame(
      el("div.batch", {}, question, grid),
      progressPanel(progress, next),
      region(el("div.contents"), () => [unticked.size], buttons),
      [undoButton(), keyButton("ArrowRight", "Skip", () => next({ passed })), oneAtATime()],
    );
  }

  return view;
}
