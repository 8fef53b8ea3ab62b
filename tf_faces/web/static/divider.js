// The divider between "before" and "after", and their labels.

import { $, clamp } from "./common.js";

const frame = $("#frame");
const handle = $("#divider");

const MARGIN = 24; // CSS pixels between the divider and an outline or the edge of the image.
const LABEL_SIZE = { width: 64, height: 20 }; // CSS pixels.

export class Divider {
  #fraction = 0; // The position, as a fraction of the visible width of the image.

  constructor(viewport) {
    this.viewport = viewport;
    handle.onpointerdown = (event) => handle.setPointerCapture(event.pointerId);
    handle.onpointermove = ({ pointerId, clientX }) => {
      const { left, width } = viewport.getVisibleRect();
      if (handle.hasPointerCapture(pointerId)) this.moveTo((clientX - left) / width);
    };
    handle.onkeydown = (event) => {
      const step = { ArrowLeft: -0.05, ArrowRight: 0.05, Home: -1, End: 1 }[event.key];
      if (!step) return;
      event.preventDefault();
      this.moveTo(this.#fraction + step);
    };
  }

  // Without an argument, updates the layout for the visible region.
  moveTo(fraction = this.#fraction) {
    this.#fraction = clamp(fraction, 0, 1);
    const visibleRect = this.viewport.getVisibleRect();
    const frameRect = frame.getBoundingClientRect();
    const imageRect = $("#image").getBoundingClientRect();
    const offset = this.#fraction * visibleRect.width;
    const lengths = {
      left: visibleRect.left - frameRect.left,
      top: visibleRect.top - frameRect.top,
      width: visibleRect.width,
      height: visibleRect.height,
      "divider-offset": offset,
      "clip-left": visibleRect.left - imageRect.left + offset,
    };
    for (const [name, length] of Object.entries(lengths)) frame.style.setProperty(`--${name}`, `${length}px`);
    fitLabel($("#before-label"), offset);
    fitLabel($("#after-label"), visibleRect.width - offset);
    handle.setAttribute("aria-valuenow", Math.round(100 * this.#fraction));
  }

  // Moves the divider left, never right, until all of the elements `outlines` are on the "after" side.
  moveLeftOf(outlines) {
    const { left, width } = this.viewport.getVisibleRect();
    if (!outlines.length || !width) return this.moveTo(Math.min(this.#fraction, 0.5));
    const gap = Math.min(...outlines.map((outline) => outline.getBoundingClientRect().left)) - left;
    // If an outline extends past the left edge, keep the divider far enough inside to be draggable.
    const offset = gap < 0 ? MARGIN : clamp(gap - MARGIN, MARGIN, gap);
    this.moveTo(Math.min(this.#fraction, offset / width));
  }
}

function fitLabel(label, availableWidth) {
  label.classList.toggle("narrow", availableWidth < LABEL_SIZE.width);
  label.classList.toggle("overflowing", availableWidth < LABEL_SIZE.height);
}
