// How labels are read, written and shown. Several are joined by "|", and "?" marks an unknown one.

import { pictureUrl, store } from "./api.js";
import { el } from "./dom.js";

const NONE = "(none)";

export function partsOf(label) {
  if (!store.overview.is_multilabel) return label ? [label] : [];
  return label && label !== NONE ? label.split("|") : [];
}

export const joined = (parts) => [...parts].sort().join("|") || NONE;

export const worded = (label) => partsOf(label).join(", ") || label;

export const labelOf = (card) =>
  worded(card.label) || (card.in_data || card.is_chosen ? "left out" : "no label yet");

/** A small picture with its label. `onclick` is optional. */
export function tile(card, onclick) {
  const mark = card.is_chosen && (card.label === card.in_data ? "kept" : "changed");
  return el(
    onclick ? "button.tile" : "div.tile",
    { title: card.id, onclick },
    el("img", { src: pictureUrl("small", card.key), alt: "", loading: "lazy" }),
    el("span.caption", {}, labelOf(card)),
    el(
      "span.marks",
      {},
      card.split === "test" && el("span.mark", {}, "test"),
      mark && el(`span.mark.${mark}`, {}, mark),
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
      el("span.share", {}, `${Math.round(100 * value)}%`),
    );
    return line;
  });
  return el("section.opinion", {}, el("h3", {}, title), rows);
}

export const unfamiliarNote = () =>
  el("p.warning", {}, "This image is unlike the training images, so the answer may mean little.");
