// How labels are read, written and shown. Several are joined by "|", and "?" marks an unknown one.

import { pictureUrl } from "./api.js";
import { el, percent } from "./dom.js";
import { state } from "./state.js";

const NONE = "(none)";

export function partsOf(label) {
  if (!state.overview.is_multilabel) return label ? [label] : [];
  return label && label !== NONE ? label.split("|") : [];
}

export const joined = (parts) => [...parts].sort().join("|") || NONE;

export const worded = (label) => partsOf(label).join(", ") || label;

export const labelOf = (card) =>
  worded(card.label) || (card.in_data || card.chosen !== null ? "left out" : "no label yet");

/** What a button says of going from one label to another. Of several, only those that differ. */
export function change(from, to) {
  if (!state.overview.is_multilabel || !from) return worded(to);
  const only = (ours, theirs) =>
    partsOf(ours).filter((name) => name[0] !== "?" && !partsOf(theirs).includes(name));
  const signed = [only(to, from).map((n) => `+ ${n}`), only(from, to).map((n) => `− ${n}`)];
  return signed.flat().join(", ") || worded(to);
}

export const thumbnail = (key, properties) =>
  el("img", { ...properties, src: pictureUrl("small", key), alt: "", draggable: false });

/** A small picture with its label. `onclick` is optional. */
export function tile(card, onclick) {
  const tag = card.chosen !== null && (card.label === card.in_data ? "kept" : "changed");
  return el(
    onclick ? "button.tile" : "div.tile",
    { title: card.id, onclick },
    thumbnail(card.key, { loading: "lazy" }),
    el("span.caption", {}, labelOf(card)),
    el(
      "span.tags",
      {},
      card.split === "test" && el("span.tag", {}, "test"),
      tag && el(`span.tag.${tag}`, {}, tag),
    ),
  );
}

export function similarImages(cards, onclick) {
  const tiles = cards.map((card) => tile(card, onclick && (() => onclick(card.key))));
  const title = el("h3", {}, "Most similar training images");
  return cards.length > 0 && el("section", {}, title, el("div.similar", {}, tiles));
}

/** The likeliest classes as bars. `row` makes the element that holds one. */
export function probabilities(title, opinion, row = () => el("div")) {
  const rows = opinion.likeliest.map(([name, value], place) => {
    const line = row(name, place);
    line.classList.add("probability");
    line.append(
      el("span.name", { title: name }, name),
      el("progress", { value, ariaHidden: "true" }),
      el("span.share", {}, percent(value)),
    );
    return line;
  });
  const isTop = opinion.suggestion === opinion.likeliest[0][0];
  const why = !isTop && opinion.rule && el("p.hint", {}, opinion.rule);
  return el("section.opinion", {}, el("h3", {}, title), rows, why);
}

export const unfamiliarNote = () =>
  el("p.warning", {}, "This image is unlike the training images, so the answer may mean little.");
