// Goes through a list of images one at a time, and saves each choice at once.

import { call, choose, pictureUrl, store, undo } from "./api.js";
import { el, fill, keyButton, toast } from "./dom.js";
import { explanationOf } from "./explanation.js";
import { labelOf, probabilities, similarImages, unfamiliarNote, worded } from "./labels.js";
import { pickLabel } from "./picker.js";
import { createStage } from "./stage.js";

const BLIND =
  "This is a test image, so the model's opinion is hidden. Correcting only the labels that it " +
  "disputes would raise its score, and not its quality.";

export class Inspector {
  element = el("div.inspector");
  #isBusy = false;
  #leaving = new AbortController();

  /**
   * `ending()` gives what to show after the last image. `onBack` is optional, and gets a button.
   */
  constructor(keys, { ending, onBack }) {
    Object.assign(this, { keys: [...keys], ending, onBack, place: 0 });
  }

  async show(place) {
    const key = this.keys[place];
    const image = key && (await call(`images/${key}`));
    this.place = place;
    this.#leaving.abort();
    this.#leaving = new AbortController();
    if (!image) {
      const buttons = [this.#previous(), this.#undo(), this.#back()];
      return fill(this.element, el("div.ending", {}, this.ending(), el("div.row", {}, buttons)));
    }
    const stage = createStage(pictureUrl("full", key), image.id);
    fill(this.element, stage.element, this.#side(image, stage), this.#actions(image));
    if (this.keys[place + 1]) new Image().src = pictureUrl("full", this.keys[place + 1]);
  }

  /** Puts the images that are yet to come in a new order. */
  reorder(keys) {
    const seen = this.keys.slice(0, this.place + 1);
    const isSeen = new Set(seen);
    this.keys = [...seen, ...keys.filter((key) => !isSeen.has(key))];
  }

  /** A key that is typed while a step is under way is dropped: it would judge an unseen image. */
  #step(work) {
    return async () => {
      if (this.#isBusy) return;
      this.#isBusy = true;
      try {
        await work();
      } finally {
        this.#isBusy = false;
      }
    };
  }

  async #save(image, label) {
    const saved = await choose(image.key, label);
    const verb = label !== null && saved.label === image.label ? "Kept" : "Now";
    toast(saved.label || label === null ? `${verb} ${labelOf(saved)}` : "Left out");
    await this.show(this.place + (label === null ? 0 : 1));
  }

  async #pick(image, toggled) {
    const label = await pickLabel(image.label, toggled);
    if (label !== null) await this.#save(image, label);
  }

  /** Goes to an image. One that the list lacks is put before the current one. */
  async #visit(key) {
    const earlier = this.keys.lastIndexOf(key, this.place);
    const isNear = earlier >= 0 && this.place - earlier <= 1;
    if (!isNear) this.keys.splice(this.place, 0, key);
    await this.show(isNear ? earlier : this.place);
  }

  #side(image, stage) {
    const { opinion } = image;
    const isChanged = image.is_chosen && (!image.in_data || image.label !== image.in_data);
    const restoring = image.in_data ? `Restore ${worded(image.in_data)}` : "Make it unlabelled";
    const facts = [image.group && `group ${image.group}`, image.split === "test" && "test set"];
    const restore = this.#step(() => this.#save(image, null));
    const option = (name, place) => {
      const take = () =>
        store.overview.is_multilabel ? this.#pick(image, name) : this.#save(image, name);
      return keyButton(String(place + 1), "", this.#step(take));
    };
    const source = image.split === "train" ? "Out-of-fold prediction" : "Prediction";
    const url = pictureUrl("full", image.key);
    return el(
      "aside",
      {},
      el(
        "section",
        {},
        el("h3", {}, "Label"),
        el("p.label", {}, labelOf(image)),
        el("p.id.muted", {}, [image.id, ...facts.filter(Boolean)].join(" · ")),
        isChanged && keyButton("r", restoring, restore),
      ),
      image.split === "test" && el("p.warning", {}, BLIND),
      image.refusal && el("p.warning", {}, `Training leaves this image out: ${image.refusal}.`),
      opinion?.unfamiliar && unfamiliarNote(),
      opinion && probabilities(source, opinion, option),
      similarImages(image.similar, (key) => this.#step(() => this.#visit(key))()),
      opinion && explanationOf(image.key, url, stage.layer, this.#leaving.signal),
    );
  }

  #actions(image) {
    const suggestion = image.opinion?.suggestion;
    const saving = (label) => this.#step(() => this.#save(image, label));
    const choices = [
      image.label && keyButton("k", `Keep ${worded(image.label)}`, saving(image.label)),
      suggestion &&
        suggestion !== image.label &&
        keyButton("s", `Take ${worded(suggestion)}`, saving(suggestion)),
      keyButton("c", "Choose…", this.#step(() => this.#pick(image))),
      keyButton("x", "Leave out", saving("")),
    ];
    const place = `${this.place + 1} of ${this.keys.length.toLocaleString("en")}`;
    const next = keyButton("ArrowRight", "Skip", this.#step(() => this.show(this.place + 1)));
    const moves = [this.#undo(), this.#previous(), el("span.place.muted", {}, place), next];
    return el(
      "div.actions",
      {},
      el("div.choices", {}, choices),
      el("div.moves", {}, moves, this.#back()),
    );
  }

  #previous() {
    const button = keyButton("ArrowLeft", "Back", this.#step(() => this.show(this.place - 1)));
    return Object.assign(button, { disabled: this.place === 0 });
  }

  #undo() {
    const work = async () => {
      const key = await undo();
      toast("Undone");
      await (key ? this.#visit(key) : this.show(this.place));
    };
    const button = keyButton("u", "Undo", this.#step(work));
    return Object.assign(button, { disabled: !store.overview.can_undo });
  }

  #back() {
    return this.onBack && keyButton("Escape", "Grid", this.onBack);
  }
}
