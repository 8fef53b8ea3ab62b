// The tool that draws a rectangle around a missed face.

import { $ } from "./common.js";

const MIN_SIDE_LENGTH = 8; // Photo pixels, as for --box.
const selection = $("#selection");

export class FaceMarker {
  #startPoint;
  #box;

  // `onMark` receives [x, y, width, height] in photo pixels.
  constructor(viewport, onMark) {
    this.viewport = viewport;
    this.onMark = onMark;
  }

  startDrag(event) {
    this.#startPoint = this.#getPoint(event);
    this.continueDrag(event);
  }

  continueDrag(event) {
    const [startX, startY] = this.#startPoint;
    const [endX, endY] = this.#getPoint(event);
    this.#box = [Math.min(startX, endX), Math.min(startY, endY), Math.max(startX, endX), Math.max(startY, endY)];
    this.viewport.positionElement(selection, this.#box);
    selection.hidden = false;
  }

  finishDrag() {
    const [left, top, right, bottom] = this.#box;
    selection.hidden = true;
    this.onMark([left, top, Math.max(right - left, MIN_SIDE_LENGTH), Math.max(bottom - top, MIN_SIDE_LENGTH)]);
  }

  cancelDrag() {
    selection.hidden = true;
  }

  #getPoint(event) {
    return this.viewport.clampPoint(this.viewport.getPhotoPoint(event).map(Math.round));
  }
}
