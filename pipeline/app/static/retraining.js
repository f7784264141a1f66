// The button that starts training, and the dialog with its progress and its result.

import { OFFLINE, write } from "./api.js";
import { count, el, toast } from "./dom.js";
import { closeDialog, dialogBox, openDialog, region, state, update } from "./state.js";

export const isRetraining = () =>
  !state.isOffline && state.overview.retraining?.state === "running";

async function retrain(overwrite = false) {
  update({ isStarting: true, dialog: retrainingBox });
  await write("POST", "retraining", { overwrite }).catch((error) => {
    closeDialog();
    toast(error.message, true);
  });
  update({ isStarting: false });
}

export function retrainButton() {
  function draw() {
    const { n_pending: pending, is_trained: isTrained, is_from_python: isFixed } = state.overview;
    const verb = isTrained ? "Retrain" : "Train";
    const text = pending ? `${verb} with ${count(pending, isTrained ? "change" : "label")}` : verb;
    if (isRetraining()) return el("button.primary", { onclick: showResult }, "Training…");
    return !isFixed && el(pending ? "button.primary" : "button", { onclick: () => retrain() }, text);
  }
  const needs = () => [isRetraining(), state.overview.n_pending, state.overview.is_trained];
  return region(el("span.retrain"), needs, draw);
}

export const showResult = () => openDialog(retrainingBox);

function summary() {
  if (state.isOffline) return [OFFLINE];
  if (state.isStarting) return ["Starting…"];
  const { seconds, log, outcome } = state.overview.retraining;
  if (!isRetraining()) return outcome;
  return [`Training, ${Math.round(seconds)} s so far`, log.findLast(Boolean)];
}

function buttons() {
  const stop = () => write("DELETE", "retraining");
  const canOverwrite = !state.isOffline && state.overview.retraining?.can_overwrite;
  return [
    isRetraining() && el("button", { onclick: stop }, "Stop"),
    canOverwrite && el("button", { onclick: () => retrain(true) }, "Train on the data as it is now"),
    el("button.primary", { onclick: closeDialog }, isRetraining() ? "Go on reviewing" : "Close"),
  ];
}

function retrainingBox() {
  const status = () => [state.isOffline, state.overview.retraining?.state];
  const lines = () => state.overview.retraining?.log.join("\n");
  const paragraphs = () => summary().map((text, at) => el(at ? "p" : "p.finding", {}, text));
  const log = el("details", {}, el("summary", {}, "Log"), region(el("pre"), () => [lines()], lines));
  return dialogBox(
    "Training",
    el(
      "div.retraining",
      {},
      region(el("div.summary"), () => [summary().join()], paragraphs),
      region(el("div"), status, () => isRetraining() && el("progress")),
      log,
    ),
    region(el("footer"), status, buttons),
  );
}
