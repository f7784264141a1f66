// The review page: its header, the choice of view, the keyboard and dropped files.

import { refresh, store } from "./api.js";
import { showBrowser } from "./browse.js";
import { showConfusion } from "./confusion.js";
import { count, el, fill, notice, toast } from "./dom.js";
import { showSuspects, showUnlabelled } from "./queues.js";
import { isRetraining, openRetraining, showRetraining } from "./retraining.js";
import { showTrial } from "./trial.js";

const POLL_MS = 500;
const SAME_KEYS = { "=": "+", z: "u" };
const find = (selector) => document.querySelector(selector);
const VIEWS = {
  suspects: showSuspects,
  unlabelled: showUnlabelled,
  browse: showBrowser,
  confusion: showConfusion,
  try: (view, selection, file) => showTrial(view, file),
};

/** Each view gets a new element, so a slow one cannot draw over its successor. */
async function route(file) {
  const [wanted, query] = location.hash.slice(1).split("?");
  const view = el("div.view");
  fill(find("main"), view);
  try {
    await refresh();
    const usual = store.overview.pool.n_files ? "unlabelled" : "suspects";
    const name = Object.hasOwn(VIEWS, wanted) ? wanted : usual;
    for (const link of document.querySelectorAll("nav a")) {
      link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
    }
    await VIEWS[name](view, Object.fromEntries(new URLSearchParams(query)), file);
  } catch (error) {
    const again = el("button", { onclick: () => route() }, "Try again");
    const message = notice("That did not work", el("p", {}, error.message), again);
    fill(view, el("div.ending", {}, message));
  }
}

function drawHeader() {
  const { run, version, score, pool, n_suspects: suspects, n_pending: pending } = store.overview;
  const isReading = pool.n_read < pool.n_files && !pool.error;
  document.title = `${run}: stackfold review`;
  fill(find("#run"), run);
  fill(find("#score"), [version && `version ${version}`, score].filter(Boolean).join(" · "));
  fill(find("#n-suspects"), suspects.toLocaleString("en"));
  fill(find("#n-unlabelled"), pool.n_open.toLocaleString("en"), isReading && "…");
  find("#n-unlabelled").parentElement.hidden = !pool.n_files;
  const text = pending ? `Retrain with ${count(pending, "change")}` : "Retrain";
  fill(find("#retrain"), isRetraining() ? "Training…" : text);
  find("#retrain").hidden = store.overview.is_from_python;
  find("#retrain").className = pending || isRetraining() ? "primary" : "";
}

let [timer, wasRetraining] = [0, false];

function followWork() {
  const { pool } = store.overview;
  clearTimeout(timer);
  if (isRetraining() || (pool.n_read < pool.n_files && !pool.error)) {
    timer = setTimeout(() => refresh().finally(followWork), POLL_MS);
  }
  const hasEnded = wasRetraining && !isRetraining();
  wasRetraining = isRetraining();
  if (hasEnded) {
    showRetraining();
    route();
  }
}

function pressKey(event) {
  if (find("dialog") || event.target.matches("input, select")) return;
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  if (event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z")) return;
  // A key that is held down may move, but must not decide.
  if (event.repeat && !key.startsWith("Arrow")) return;
  const button = find(`main [aria-keyshortcuts="${CSS.escape(SAME_KEYS[key] ?? key)}"]`);
  if (button) event.preventDefault();
  button?.click();
}

function tryFile(event) {
  const [file] = (event.dataTransfer ?? event.clipboardData).files;
  if (!file) return;
  event.preventDefault();
  history.pushState(null, "", "#try");
  route(file);
}

store.addEventListener("change", drawHeader);
store.addEventListener("change", followWork);
find("#retrain").onclick = () => (isRetraining() ? showRetraining() : openRetraining());
addEventListener("hashchange", () => route());
addEventListener("keydown", pressKey);
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", tryFile);
addEventListener("paste", tryFile);
addEventListener("unhandledrejection", (event) => toast(event.reason.message, true));
route();
