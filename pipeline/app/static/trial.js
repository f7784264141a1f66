// The model's answer for a file that is dropped, pasted or chosen. Nothing is saved.

import { call } from "./api.js";
import { el, fill, keyButton, notice } from "./dom.js";
import { probabilities, similarImages, unfamiliarNote, worded } from "./labels.js";
import { createStage } from "./stage.js";

function chooser(view, text) {
  const input = el("input", { type: "file", hidden: true });
  input.onchange = () => showTrial(view, input.files[0]);
  return [input, keyButton("o", text, () => input.click())];
}

function invitation(view, title, words) {
  const content = notice(title, el("p.muted", {}, words), chooser(view, "Open a file"));
  fill(view, el("div.ending.drop", {}, content));
}

export async function showTrial(view, file) {
  if (!file) return invitation(view, "Drop or paste an image", "The file is not kept.");
  invitation(view, "Looking at it…", file.name);
  let found;
  try {
    found = await call("trial", { method: "POST", body: file });
  } catch (error) {
    return invitation(view, `No answer for ${file.name}`, error.message);
  }
  const side = el(
    "aside",
    {},
    el(
      "section",
      {},
      el("h3", {}, "Answer"),
      el("p.label", {}, worded(found.opinion.suggestion)),
      el("p.id.muted", {}, `${file.name} · ${Math.round(100 * found.confidence)}% confident`),
    ),
    found.unfamiliar && unfamiliarNote(),
    probabilities("Prediction", found.opinion),
    similarImages(found.similar),
  );
  const actions = el("div.actions", {}, chooser(view, "Try another"));
  fill(view, el("div.inspector", {}, createStage(found.picture, file.name).element, side, actions));
}
