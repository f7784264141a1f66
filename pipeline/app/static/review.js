// The review page: its frame, the choice of view, the keyboard and dropped files.

import { OFFLINE, isWriting, refresh, write } from "./api.js";
import { batchView } from "./batch.js";
import { browseView } from "./browse.js";
import { confusionView } from "./confusion.js";
import { failureBanner } from "./deciding.js";
import { el, figure, toast } from "./dom.js";
import { suspectsView, testView, unlabelledView } from "./queues.js";
import { isRetraining, retrainButton, showResult } from "./retraining.js";
import { region, showWhenReady, state, update } from "./state.js";
import { trialView, tryFile } from "./trial.js";

const [BUSY_POLL_MS, IDLE_POLL_MS] = [500, 2000];
const SAME_KEYS = { "=": "+", z: "u" };
const find = (selector) => document.querySelector(selector);
const VIEWS = {
  label: batchView,
  unlabelled: unlabelledView,
  test: testView,
  suspects: suspectsView,
  browse: browseView,
  confusion: confusionView,
  try: trialView,
};

/** Those that the run has use for, each with its name and perhaps a number. */
function tabs() {
  const { is_trained: isTrained, pool, labelling, n_suspects: suspects } = state.overview;
  return [
    pool && ["label", "Label", pool.n_open],
    labelling && ["test", "Test set", labelling.n_needed || null],
    isTrained && ["suspects", "Suspects", suspects],
    ["browse", "Browse"],
    isTrained && ["confusion", "Confusion"],
    isTrained && ["try", "Try"],
  ].filter(Boolean);
}

const tabOf = (name) => (name === "unlabelled" ? "label" : name);

function wanted(address) {
  const [name, query] = address.slice(1).split("?");
  const isKnown = tabs().some(([tab]) => tab === tabOf(name));
  return [isKnown ? name : tabs()[0][0], Object.fromEntries(new URLSearchParams(query))];
}

function route() {
  update({ dialog: null });
  showWhenReady(async () => {
    await refresh();
    const [name, selection] = wanted(location.hash);
    return VIEWS[name](selection);
  });
}

const currentTab = () => tabOf(wanted(state.view.address ?? "")[0]);

function drawTabs() {
  return tabs().map(([name, title]) => {
    const link = el("a", { href: `#${name}`, ariaCurrent: name === currentTab() ? "page" : null });
    link.onclick = () => void (link.hash === location.hash && route());
    const number = () => tabs().find(([tab]) => tab === name)?.[2]?.toLocaleString("en");
    link.append(title, " ", region(el("span.count"), () => [number()], number));
    return link;
  });
}

function drawHeader() {
  const about = () => {
    const { version, score } = state.overview;
    return [version && `version ${figure(version)}`, score].filter(Boolean).join(" · ");
  };
  const ended = () => !isRetraining() && state.overview.retraining?.state;
  const result = () =>
    ended() && el("button", { onclick: showResult }, ended() === "failed" ? "Failed" : "Result");
  document.title = `${state.overview.run}: stackfold review`;
  const icon = el("img", { src: "/static/icon.svg", alt: "" });
  const score = region(el("span.muted", { id: "score" }), () => [about()], about);
  return [
    el("div.run", {}, icon, el("h1", {}, state.overview.run), score),
    region(el("nav"), () => [tabs().length, currentTab()], drawTabs),
    el("div.row", { id: "retrain" }, region(el("span"), () => [ended()], result), retrainButton()),
  ];
}

async function poll() {
  const wasRetraining = state.overview && isRetraining();
  if (!document.hidden) await refresh().catch(() => {});
  if (wasRetraining && !isRetraining() && !state.isOffline) toast("Training has ended.");
  const isBusy = state.overview && (isRetraining() || state.overview.pool?.task);
  setTimeout(poll, isBusy ? BUSY_POLL_MS : IDLE_POLL_MS);
}

function pressKey(event) {
  const { target } = event;
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  if (state.dialog || target.closest("dialog, select, input:not([type=checkbox])")) return;
  if (key === "Enter" && target.matches("a, button")) return;
  if (event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z")) return;
  // A key that is held down may move, and nothing else.
  if (event.repeat && !key.startsWith("Arrow")) return;
  const button = find(`[aria-keyshortcuts="${CSS.escape(SAME_KEYS[key] ?? key)}"]`);
  if (button) event.preventDefault();
  button?.click();
}

function takeFile(event) {
  const { files, items } = event.dataTransfer ?? event.clipboardData;
  if (!files.length) return;
  event.preventDefault();
  if (state.dialog || !state.overview?.is_trained) return;
  history.pushState(null, "", "#try");
  tryFile(files[0], items[0].webkitGetAsEntry()?.isDirectory);
}

const offline = () => state.isOffline && el("div.banner", { role: "alert" }, OFFLINE);

region(find("header"), () => [Boolean(state.overview)], () => state.overview && drawHeader());
region(find("#banners"), () => [state.isOffline], () => [offline(), failureBanner()]);
region(find("main"), () => [state.view], () => state.view.draw());
region(find("#dialog"), () => [state.dialog], () => state.dialog?.());
addEventListener("hashchange", route);
addEventListener("keydown", pressKey);
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", takeFile);
addEventListener("paste", takeFile);
addEventListener("beforeunload", (event) => isWriting() && event.preventDefault());
addEventListener("unhandledrejection", (event) => toast(event.reason.message, true));
write("POST", "folder").catch(() => {});
route();
setTimeout(poll, BUSY_POLL_MS);
