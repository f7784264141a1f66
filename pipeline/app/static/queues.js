// The two lists that are gone through in order: suspect labels, and unlabelled images.

import { listKeys, store } from "./api.js";
import { count, el, fill, notice } from "./dom.js";
import { Inspector } from "./inspector.js";
import { openRetraining } from "./retraining.js";

const NO_TEST_SET =
  "This run has no test set, so taking the model's suggestions flatters its scores. Confirm any " +
  "gain on new images.";
const FROM_PYTHON =
  "This run was fitted from Python, so it cannot be retrained here. Your choices are saved in " +
  "its corrections.csv: apply them to your labels, and fit again.";

function retrainButton() {
  const { n_pending: pending, is_from_python: isFromPython } = store.overview;
  const text = `Retrain with ${count(pending, "change")}`;
  return pending > 0 && !isFromPython && el("button.primary", { onclick: openRetraining }, text);
}

async function goThrough(view, among, ending) {
  const inspector = new Inspector(await listKeys({ among }), { ending });
  await inspector.show(0);
  const { has_test_set: hasTestSet, is_from_python: isFromPython } = store.overview;
  const warnings = [isFromPython && FROM_PYTHON, !hasTestSet && NO_TEST_SET].filter(Boolean);
  fill(view, warnings.map((text) => el("p.warning", {}, text)), inspector.element);
  return inspector;
}

/** Ranks again whenever twice as much of the folder has been read, and at its end. */
function keepRanked(inspector, nRanked) {
  store.addEventListener("change", async function rank() {
    const { n_files: total, n_read: read } = store.overview.pool;
    if (!inspector.element.isConnected || nRanked === total) {
      store.removeEventListener("change", rank);
    } else if (read >= Math.min(total, 2 * nRanked)) {
      nRanked = read;
      inspector.reorder(await listKeys({ among: "unlabelled" }));
    }
  });
}

export function showSuspects(view) {
  const goOn = () => goThrough(view, "doubts", ending);
  function ending() {
    const skipped = store.overview.n_suspects;
    return notice(
      skipped ? `That was the last, with ${count(skipped, "suspect")} skipped` : "No suspects left",
      el("p.muted", {}, "The model has little doubt about the other labels."),
      el("div.row", {}, retrainButton(), el("button", { onclick: goOn }, "Go on with those")),
    );
  }
  return goThrough(view, "suspects", ending);
}

export async function showUnlabelled(view) {
  const again = () => showUnlabelled(view);
  const { n_files: total, n_read: read, n_open: open, error } = store.overview.pool;
  if (error) return fill(view, notice("The folder cannot be ranked", el("p", {}, error)));
  if (read < total && !open) {
    store.addEventListener("change", () => view.isConnected && again(), { once: true });
    const bar = el("progress", { max: total, value: read });
    return fill(view, notice(`Looking at ${count(total, "image")}`, bar));
  }
  const inspector = await goThrough(view, "unlabelled", () => {
    const { pool } = store.overview;
    const hasMore = pool.n_open > 0 || pool.n_read < pool.n_files;
    return notice(
      hasMore ? "That was the last of these" : "No unlabelled images left",
      el("p.muted", {}, "Images that the run already has, and unreadable ones, are not offered."),
      el("div.row", {}, retrainButton(), hasMore && el("button", { onclick: again }, "Show more")),
    );
  });
  keepRanked(inspector, read);
}
