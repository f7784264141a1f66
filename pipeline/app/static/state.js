// All that the page knows, and the one way in which it changes.
//
// News from the server replaces only `overview`, `isOffline` and `failure`. Only the user replaces
// `view` and `dialog`. So nothing moves under a click, and no dialog takes the typing by surprise.

import { el, fill, notice } from "./dom.js";

export const state = {
  /** The server's latest word on the run. */
  overview: null,
  isOffline: false,
  /** Whether training has been asked for, and the server is yet to answer. */
  isStarting: false,
  /** What fills the page. `draw()` gives its elements, and `again()` returns to it afresh. */
  view: { draw: () => null },
  /** The inspector's image, once it has come. */
  image: null,
  /** When the view's pictures appeared. Nothing can be decided before that. */
  shownAt: Infinity,
  /** A function that gives the open dialog. */
  dialog: null,
  /** This tab's choices, each with the way to undo it and the view in which it was made. */
  history: [],
  /** The first choice that could not be saved. No other is taken until the user has gone back. */
  failure: null,
};

const regions = new Set();

export function update(changes) {
  Object.assign(state, changes);
  for (const each of regions) each.element.isConnected ? each.redraw() : regions.delete(each);
}

/** Fills `element` from `draw()`, and again whenever one of the values of `needs()` changes. */
export function region(element, needs, draw) {
  let drawn;
  function redraw() {
    const values = needs();
    if (drawn?.every((value, place) => value === values[place])) return;
    drawn = values;
    fill(element, draw());
  }
  regions.add({ element, redraw });
  redraw();
  return element;
}

export function show(view) {
  view.address ??= location.hash;
  update({ view, image: null, shownAt: Infinity });
  return view;
}

/** Shows the view that `load()` resolves to, unless the user has gone elsewhere meanwhile. */
export async function showWhenReady(load, meanwhile = () => null) {
  const waiting = show({ draw: meanwhile });
  const view = await load().catch((error) => {
    const again = el("button", { onclick: () => showWhenReady(load, meanwhile) }, "Try again");
    return { draw: () => notice("That did not work", el("p", {}, error.message), again) };
  });
  if (state.view === waiting) show(view);
}

/** Called once the pictures of `view` are on the screen. */
export const markShown = (view) => state.view === view && update({ shownAt: performance.now() });

export const openDialog = (dialog) => update({ dialog });

export const closeDialog = () => update({ dialog: null });

/** The frame of a dialog, for `openDialog`. */
export function dialogBox(title, ...children) {
  const properties = { ariaLabel: title, oncancel: closeDialog };
  const box = el("dialog", properties, el("h2", {}, title), children);
  queueMicrotask(() => box.isConnected && box.showModal());
  return box;
}
