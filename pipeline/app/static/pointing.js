// Marks: a click on the picture says where the evidence for its label lies.

import { read } from "./api.js";
import { decide, isAimed } from "./deciding.js";
import { el, fill } from "./dom.js";
import { partsOf } from "./labels.js";

/** For an image that can be marked: a `layer` of its marks, a `hint`, and `onPoint(x, y)`. */
export function markingOf(image) {
  const names = partsOf(image.label).filter((name) => name[0] !== "?");
  if (!image.marks || !names.length) return null;
  const layer = el("div.layer");
  const menu = el("select", { ariaLabel: "Label to mark" }, names.map((n) => new Option(n, n)));
  menu.onchange = () => menu.blur(); // Otherwise it would take the page's keys.

  async function send(action, mark, done) {
    const words = { subject: `a mark on ${image.id}`, done };
    if (!decide(`images/${image.key}/marks`, { action, ...mark }, words)) return;
    draw((await read(`images/${image.key}`)).marks);
  }

  function draw(marks) {
    const spots = marks.map((mark) => {
      const spot = el("button.spot", { title: `${mark.label}: click to remove the mark` });
      const [left, top, right, bottom] = mark.box.map((share) => 100 * share);
      spot.style.inset = `${top}% ${100 - right}% ${100 - bottom}% ${left}%`;
      spot.onclick = (event) => {
        event.stopPropagation();
        send("remove", mark, "Mark removed");
      };
      return spot;
    });
    fill(layer, spots);
  }

  draw(image.marks);
  const subject = names.length > 1 ? menu : el("b", {}, names[0]);
  return {
    layer,
    hint: el("p.hint", {}, "For a small defect, click the picture where ", subject, " shows."),
    onPoint(x, y) {
      const mark = { label: menu.value, box: [x, y, x, y] };
      if (isAimed()) send("add", mark, `Marked ${menu.value}. Click the mark to remove it.`);
    },
  };
}
