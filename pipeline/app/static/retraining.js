// The dialog that starts training, shows its progress, and ends with the comparison.

import { setRetraining, store } from "./api.js";
import { el, fill, openDialog } from "./dom.js";

export const isRetraining = () => store.overview.retraining?.state === "running";

export const openRetraining = async () => {
  await setRetraining(true);
  showRetraining();
};

export function showRetraining() {
  if (document.querySelector("dialog .retraining")) return;
  const [summary, log, bar] = [el("div.summary"), el("pre"), el("progress")];
  const stop = el("button", { onclick: () => setRetraining(false) }, "Stop");
  const close = el("button.primary", { onclick: () => dialog.close(), autofocus: true });
  const details = el("details", {}, el("summary", {}, "Log"), log);
  const content = el("div.retraining", {}, summary, bar, details);
  const dialog = openDialog("Retrain", content, el("footer", {}, stop, close));

  function draw() {
    const { state, seconds, log: lines, outcome } = store.overview.retraining;
    const [finding, ...figures] = isRetraining()
      ? [`Training, ${Math.round(seconds)} s so far`, lines.findLast(Boolean)]
      : outcome;
    fill(summary, el("p.finding", {}, finding), figures.map((text) => el("p", {}, text)));
    fill(log, lines.join("\n"));
    fill(close, isRetraining() ? "Go on reviewing" : "Close");
    stop.hidden = bar.hidden = !isRetraining();
    details.open ||= state === "failed";
    log.scrollTop = log.scrollHeight;
  }

  store.addEventListener("change", draw);
  dialog.addEventListener("close", () => store.removeEventListener("change", draw));
  draw();
}
