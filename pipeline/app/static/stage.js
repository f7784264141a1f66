// The large picture, which zooms with the wheel, a pinch or keys, and pans by dragging.

import { el, keyButton } from "./dom.js";

const MOST_ZOOM = 32;
// A pointer that moves further between press and release is dragging, and not clicking.
const SLACK_PIXELS = 4;

/**
 * Returns the element; `picture`; `canvas`, whose children move with the picture; and `layer`, an
 * image that lies over it. `onPoint` gets each click on the picture, in shares of its sides.
 */
export function createStage(url, name, onPoint) {
  const picture = el("img", { src: url, alt: name, draggable: false });
  const layer = el("img.layer", { alt: "", hidden: true, draggable: false });
  const canvas = el("div.canvas", {}, picture, layer);
  const pointers = new Map();
  let [zoom, x, y, dragged] = [1, 0, 0, 0];

  const tools = el(
    "div.tools",
    {},
    Object.assign(keyButton("-", "", () => zoomBy(1 / 2)), { ariaLabel: "Zoom out" }),
    Object.assign(keyButton("+", "", () => zoomBy(2)), { ariaLabel: "Zoom in" }),
    keyButton("0", "Fit", () => zoomBy(0)),
  );
  const frame = el("div.frame", {}, canvas);
  const element = el("div.stage", {}, frame, tools);

  /** The point under `pointer`, or else the centre, stays where it is. */
  function zoomBy(factor, pointer) {
    const box = frame.getBoundingClientRect();
    const atX = pointer ? pointer.clientX - box.left - box.width / 2 : 0;
    const atY = pointer ? pointer.clientY - box.top - box.height / 2 : 0;
    const change = Math.max(1, Math.min(MOST_ZOOM, zoom * factor)) / zoom;
    const within = (value, side) => {
      const limit = ((zoom - 1) * side) / 2;
      return Math.max(-limit, Math.min(limit, value));
    };
    zoom *= change;
    x = within(atX + (x - atX) * change, box.width);
    y = within(atY + (y - atY) * change, box.height);
    canvas.style.transform = `translate(${x}px, ${y}px) scale(${zoom})`;
    element.classList.toggle("zoomed", zoom > 1);
  }

  frame.onwheel = (event) => {
    event.preventDefault();
    zoomBy(Math.exp(-event.deltaY / (event.ctrlKey ? 100 : 400)), event);
  };
  frame.onclick = (event) => {
    const { left, top, width, height } = picture.getBoundingClientRect();
    const point = [(event.clientX - left) / width, (event.clientY - top) / height];
    const isInside = point.every((share) => share >= 0 && share <= 1);
    if (isInside && dragged <= SLACK_PIXELS && event.detail < 2) onPoint?.(...point);
  };
  frame.onpointerdown = (event) => {
    if (event.target.matches("button")) return;
    dragged = pointers.size ? Infinity : 0;
    frame.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, event);
  };
  frame.onpointerup = frame.onpointercancel = (event) => pointers.delete(event.pointerId);
  frame.onpointermove = (event) => {
    const before = pointers.get(event.pointerId);
    if (!before) return;
    pointers.set(event.pointerId, event);
    dragged += Math.hypot(event.clientX - before.clientX, event.clientY - before.clientY);
    const other = [...pointers.values()].find((pointer) => pointer !== event);
    if (other) {
      const gap = (p) => Math.hypot(p.clientX - other.clientX, p.clientY - other.clientY) || 1;
      return zoomBy(gap(event) / gap(before), other);
    }
    x += event.clientX - before.clientX;
    y += event.clientY - before.clientY;
    zoomBy(1);
  };
  // With the picture's own shape, a layer of any shape covers it exactly.
  picture.onload = () =>
    canvas.style.setProperty("--shape", picture.naturalWidth / picture.naturalHeight);
  picture.onerror = () =>
    frame.replaceChildren(el("p", {}, "The file is gone, or has changed since training."));
  return { element, picture, canvas, layer };
}
