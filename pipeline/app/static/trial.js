// The model's answer for a file that is dropped, pasted or chosen. Nothing is saved.

import { request } from "./api.js";
import { el, keyButton, notice, percent } from "./dom.js";
import { probabilities, similarImages, unfamiliarNote, worded } from "./labels.js";
import { createStage } from "./stage.js";
import { show, showWhenReady } from "./state.js";

function chooser(text) {
  const input = el("input", { type: "file", hidden: true });
  input.onchange = () => tryFile(input.files[0]);
  return [input, keyButton("o", text, () => input.click())];
}

function invitation(title, words) {
  const content = () => notice(title, el("p.muted", {}, words), chooser("Open a file"));
  return { draw: () => el("div.drop", {}, content()) };
}

function answer(file, found) {
  const side = el(
    "aside",
    {},
    el(
      "section",
      {},
      el("h3", {}, "Answer"),
      el("p.label", {}, worded(found.opinion.suggestion)),
      el("p.id.muted", {}, `${file.name} · ${percent(found.confidence)} confident`),
    ),
    found.unfamiliar && unfamiliarNote(),
    probabilities("Prediction", found.opinion),
    similarImages(found.similar),
  );
  const actions = el("div.actions", {}, chooser("Try another"));
  return el("div.inspector", {}, createStage(found.picture, file.name).element, side, actions);
}

export const trialView = async () => invitation("Drop or paste an image", "The file is not kept.");

export function tryFile(file, isFolder = false) {
  if (isFolder) {
    const words = "Drop one image. For a whole folder, use 'stackfold predict FOLDER'.";
    return show(invitation(`${file.name} is a folder`, words));
  }
  const load = () =>
    request("trial", { method: "POST", body: file }).then(
      (found) => ({ draw: () => answer(file, found) }),
      (error) => invitation(`No answer for ${file.name}`, error.message),
    );
  return showWhenReady(load, invitation("Looking at it…", file.name).draw);
}
