// The lists that are gone through in order: suspect labels, unlabelled images and the test set.

import { listKeys } from "./api.js";
import { count, el, notice } from "./dom.js";
import { inspector } from "./inspector.js";
import { retrainButton } from "./retraining.js";
import { region, showWhenReady, state } from "./state.js";

// The order of unlabelled images changes with each label, so they are taken a few at a time.
const LOT = 30;
const NO_TEST_SET =
  "This run has no test set, so taking the model's suggestions flatters its scores. Confirm any " +
  "gain on new images.";
const FROM_PYTHON =
  "This run was fitted from Python, so it cannot be retrained here. Your choices are saved in " +
  "its corrections.csv: apply them to your labels, and fit again.";

export function warnings() {
  const { has_test_set: hasTestSet, is_from_python: isFromPython } = state.overview;
  const texts = [isFromPython && FROM_PYTHON, !hasTestSet && NO_TEST_SET];
  return texts.filter(Boolean).map((text) => el("p.warning", {}, text));
}

function ending(title, words, ...buttons) {
  return notice(title, el("p.muted", {}, words), el("div.row", {}, retrainButton(), buttons));
}

const button = (text, load) => el("button", { onclick: () => showWhenReady(load) }, text);

export async function suspectsView({ among = "suspects" } = {}) {
  const keys = await listKeys({ among });
  const end = () =>
    ending(
      keys.length ? "That was the last suspect" : "No suspects left",
      "The model has little doubt about the other labels.",
      button("Look again", suspectsView),
      button("Go on with the others", () => suspectsView({ among: "doubts" })),
    );
  return inspector({ keys, ending: end, note: warnings });
}

export async function unlabelledView() {
  const keys = [];
  async function more() {
    const ranked = await listKeys({ among: "unlabelled" });
    const seen = new Set(keys);
    return ranked.filter((key) => !seen.has(key)).slice(0, LOT);
  }
  const words = "Images that are not read yet, and those that you skipped, come if you look again.";
  const end = () => ending("That was the last", words, button("Look again", unlabelledView));
  const back = () => (location.hash = "label");
  keys.push(...(await more()));
  return inspector({ keys, more, ending: end, back, note: warnings, total: state.overview.pool.n_open });
}

export async function testView() {
  function words() {
    const { n_tested: done, n_needed: needed } = state.overview.labelling;
    if (needed) return `A score needs ${count(needed, "more test label")}. Take them as they come.`;
    return `${count(done, "test label")} are enough for a score. More make it more exact.`;
  }
  const note = () => region(el("p.note"), () => [words()], words);
  const about = "New ones come if you look again.";
  const end = () => ending("That was the last test image", about, button("Look again", testView));
  const keys = await listKeys({ among: "untested" });
  return inspector({ keys, ending: end, note, isSample: true });
}
