// Every choice is saved through `decide`, which takes only those that the user can have meant.

import { write, written } from "./api.js";
import { el, keyButton, toast } from "./dom.js";
import { region, state, update } from "./state.js";

// Input that comes sooner after a picture has appeared was meant for the one before.
const SOONEST_MS = { keydown: 200, click: 400 };

let input;
for (const type of Object.keys(SOONEST_MS)) {
  addEventListener(type, (event) => event.isTrusted && (input = event), { capture: true });
}

/** Whether the key or click that is being handled was aimed at what is on the screen now. */
export const isAimed = () =>
  !input.repeat && input.detail < 2 && input.timeStamp >= state.shownAt + SOONEST_MS[input.type];

/**
 * Sends a choice, and returns whether it did. The page need not wait: if the server refuses it,
 * that becomes `state.failure`. `subject` names it there, and `done` is said once it is saved.
 */
export function decide(path, content, { subject, done }) {
  if (state.failure || !isAimed()) {
    const cause = state.failure ? "An earlier choice needs you first" : "That came too soon";
    toast(`${cause}, so nothing was saved.`);
    return false;
  }
  const { view } = state;
  write("POST", path, content).then(
    ({ step }) => {
      update({ history: [...state.history, { step, view }] });
      toast(done);
    },
    ({ message }) => update({ failure: state.failure ?? { subject, message, view } }),
  );
  return true;
}

/**
 * Gives the cards a label. An empty one leaves them out, and null goes back to the data's. The
 * server refuses it if they have another choice by now, or if it makes a class that `added` lacks.
 */
export function label(cards, text, { added = [], ...words }) {
  const seen = Object.fromEntries(cards.map((card) => [card.key, [card.label, card.chosen]]));
  return decide("choices", { seen, label: text, added }, words);
}

function returnTo(view) {
  history.replaceState(null, "", view.address || location.pathname);
  return view.again();
}

async function undo() {
  await written();
  const last = state.history.at(-1);
  if (!last) return toast("There is nothing to undo.");
  // Until the earlier view is back, a key would decide what is about to leave the screen.
  update({ history: state.history.slice(0, -1), shownAt: Infinity });
  const undone = write("DELETE", `steps/${last.step}`);
  returnTo(last.view);
  await undone;
  toast("Undone");
}

export const undoButton = () => keyButton("u", "Undo", undo);

export function failureBanner() {
  function draw() {
    const { subject, message, view } = state.failure;
    function goBack() {
      update({ failure: null });
      returnTo(view);
    }
    const words = el("p", {}, el("b", {}, `Not saved: ${subject}. `), message);
    return el("div.banner", { role: "alert" }, words, keyButton("b", "Back to it", goBack));
  }
  return region(el("div"), () => [state.failure], () => state.failure && draw());
}
