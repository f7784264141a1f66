// Where the model looked. It is fetched once the user lingers, so that nothing waits for it.

import { request } from "./api.js";
import { el, fill, keyButton } from "./dom.js";
import { worded } from "./labels.js";

const LINGER_MS = 250;

let waiting = new AbortController();

/** `layer` is the stage's. */
export function explanationOf(key, url, layer) {
  waiting.abort();
  const { signal } = (waiting = new AbortController());
  const title = el("h3", {}, "Where the model looks");
  const body = el("div.explanation", {}, el("p.muted", {}, "Working it out…"));

  async function load() {
    try {
      const found = await request(`images/${key}/explanation`, { signal });
      layer.src = found.layer;
      const toggle = keyButton("e", "Show large", () => {
        layer.hidden = !layer.hidden;
        toggle.ariaPressed = String(!layer.hidden);
      });
      const pictures = [el("img", { src: url, alt: "" }), el("img.layer", { src: found.layer })];
      const subject = found.label ? `its final answer, ${worded(found.label)}` : found.subject;
      const words = `Yellow speaks for ${subject}.`;
      fill(body, el("div.lit", {}, pictures), el("div", {}, el("p.muted", {}, words), toggle));
    } catch (error) {
      fill(body, el("p.muted", {}, error.message));
    }
  }

  setTimeout(() => body.isConnected && load(), LINGER_MS);
  return el("section", {}, title, body);
}
