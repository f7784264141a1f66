// Goes through a list of images one at a time.
//
// A list has `keys`, and `ending()` for what follows the last. It may have a `note()` to stand
// above it, `back(place)` for a way out, and `more()`, which resolves to further keys. With
// `isSample`, no image can be passed without a choice.

import { pictureUrl, read } from "./api.js";
import { label, undoButton } from "./deciding.js";
import { el, figure, keyButton, notice, toast } from "./dom.js";
import { explanationOf } from "./explanation.js";
import { change, labelOf, probabilities, similarImages, unfamiliarNote, worded } from "./labels.js";
import { markingOf } from "./pointing.js";
import { pickLabel } from "./picker.js";
import { createStage } from "./stage.js";
import { markShown, region, show, state, update } from "./state.js";

const AHEAD = 6;
const MOST_BUTTONS = 40;
const BLIND =
  "This is a test image, so the model's opinion is hidden. Following it would raise its score, " +
  "and not its quality.";

/** The next few images come early, so that the keys keep working while the server is busy. */
function fetched(list, place) {
  const early = list.early ?? new Map();
  const keys = list.keys.slice(place, place + AHEAD + 1);
  for (const key of keys.filter((key) => !early.has(key))) {
    const picture = el("img", { src: pictureUrl("full", key) });
    early.set(key, read(`images/${key}`).catch((error) => ({ error })).then(keeping(picture)));
  }
  list.early = new Map(keys.slice(1).map((key) => [key, early.get(key)]));
  return early.get(keys[0]);
}

const keeping = (picture) => (image) => ({ ...image, picture });

export function inspector(list, place = 0) {
  const view = { list, place, again: () => show(inspector(list, place)) };
  async function load() {
    if (place >= list.keys.length && list.more) list.keys.push(...(await list.more()));
    const image = list.keys[place] ? await fetched(list, place) : { isPastEnd: true };
    if (state.view === view) update({ image });
  }
  view.draw = () => {
    load();
    return [list.note?.(), region(el("div.inspector"), () => [state.image], () => draw(view))];
  };
  return view;
}

const go = (list, place) => show(inspector(list, place));

function draw(view) {
  const { image } = state;
  if (image?.isPastEnd) return [view.list.ending(), actions(view)];
  if (image?.error) return [notice("That did not work", image.error.message), actions(view)];
  if (!image) return [el("div.stage"), el("aside"), actions(view, [chooseButton(view)])];
  const marking = markingOf(image);
  const stage = createStage(image.picture.src, image.id, marking?.onPoint);
  for (const type of ["load", "error"]) stage.picture.addEventListener(type, () => markShown(view));
  if (marking) stage.canvas.append(marking.layer);
  stage.canvas.classList.toggle("markable", Boolean(marking));
  return [stage.element, side(view, stage, marking), actions(view, choices(view))];
}

/** A picker can be ahead of its image. */
function save({ list, place }, text, added) {
  const { image } = state;
  if (!image?.key) return toast("The image has not come yet, so nothing was saved.");
  const verb = text === image.label ? "Kept" : "Now";
  const done = text === null ? "Restored" : text ? `${verb} ${worded(text)}` : "Left out";
  const isTaken = label([image], text, { added, subject: image.id, done });
  if (isTaken) go(list, text === null ? place : place + 1);
  return isTaken;
}

function pick(view, toggled) {
  const title = state.overview.is_multilabel ? "Choose the labels" : "Choose the class";
  pickLabel(title, () => state.image?.label ?? "", (...chosen) => save(view, ...chosen), toggled);
}

const chooseButton = (view) => keyButton("c", "Choose…", () => pick(view));

function side(view, stage, marking) {
  const { image } = state;
  const { classes, is_multilabel: isMultilabel } = state.overview;
  const { opinion, chosen, in_data: inData } = image;
  const isTested = image.split === "test";
  const restoring = inData ? `Restore ${worded(inData)}` : "Make it unlabelled";
  const facts = [image.id, image.group && `group ${image.group}`, isTested && "test set"];
  const source = image.split === "train" ? "Out-of-fold prediction" : "Prediction";

  function option(name, place, text) {
    const onclick = () => (isMultilabel ? pick(view, name) : save(view, name));
    if (place < 9) return keyButton(String(place + 1), text, onclick);
    return el("button", { onclick }, el("span", {}, text));
  }

  /** An image that the list lacks is put before the current one. */
  function visit(key) {
    view.list.keys.splice(view.place, 0, key);
    go(view.list, view.place);
  }

  const buttons = () => el("div.options.pairs", {}, classes.map((n, at) => option(n, at, n)));
  return el(
    "aside",
    {},
    el(
      "section",
      {},
      el("h3", {}, "Label"),
      el("p.label", {}, labelOf(image)),
      el("p.id.muted", {}, facts.filter(Boolean).join(" · ")),
      chosen !== null &&
        (!inData || chosen !== inData) &&
        keyButton("r", restoring, () => save(view, null)),
    ),
    image.refusal && el("p.warning", {}, `Training leaves this image out: ${image.refusal}.`),
    opinion?.unfamiliar && unfamiliarNote(),
    opinion && probabilities(source, opinion, (name, place) => option(name, place, "")),
    !opinion && classes.length <= MOST_BUTTONS && buttons(),
    isTested && el("p.hint", {}, BLIND),
    marking?.hint,
    similarImages(image.similar, visit),
    image.is_explained && explanationOf(image.key, image.picture.src, stage.layer),
  );
}

function choices(view) {
  const { label: current, opinion } = state.image;
  const suggestion = opinion?.suggestion ?? current;
  const kept = state.overview.is_multilabel ? "Keep" : `Keep ${current}`;
  return [
    current && keyButton("k", kept, () => save(view, current)),
    suggestion !== current &&
      keyButton("s", `Take ${change(current, suggestion)}`, () => save(view, suggestion)),
    chooseButton(view),
    keyButton("x", "Leave out", () => save(view, "")),
  ];
}

function actions({ list, place }, buttons) {
  const total = Math.max(list.total ?? 0, list.keys.length);
  const previous = keyButton("ArrowLeft", "Back", () => go(list, place - 1));
  const next = keyButton("ArrowRight", "Skip", () => go(list, place + 1));
  previous.disabled = place === 0;
  const { image } = state;
  const isOpen = !image || (!image.error && !image.label && image.chosen === null);
  next.disabled = place >= list.keys.length || (list.isSample && isOpen);
  const position = place < total && el("span.place.muted", {}, `${place + 1} of ${figure(total)}`);
  const back = list.back && keyButton("Escape", "Grid", () => list.back(place));
  const moves = el("div.moves", {}, undoButton(), previous, position, next, back);
  return el("div.actions", {}, el("div.choices", {}, buttons), moves);
}
