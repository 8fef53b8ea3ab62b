// The brush tool. It draws a trace of each stroke until the server's preview includes the stroke.

import { $, clamp } from "./common.js";

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const MIN_POINT_SPACING = 0.2; // Fraction of the radius. A closer point is omitted, unless it ends the stroke.
const MIN_RADIUS = 1; // Photo pixels.
const cursor = $("#brush-cursor");
const sizeInput = $("#brush-size");

export class Brush {
  mode = "erase";
  #stroke;
  #lastPoint;
  #trace;

  // `onStroke` receives each completed stroke, in photo pixels.
  constructor(viewport, onStroke) {
    this.viewport = viewport;
    this.onStroke = onStroke;
    $("#image").addEventListener("pointermove", (event) => this.#moveCursor(event));
    sizeInput.oninput = () => this.#resizeCursor();
  }

  // `direction` is 1 to enlarge the brush, or -1 to reduce it.
  stepSize(direction) {
    sizeInput.value = clamp(sizeInput.valueAsNumber * 1.25 ** direction, +sizeInput.min, +sizeInput.max);
    this.#resizeCursor();
  }

  startDrag(event) {
    // The size control is the diameter in CSS pixels, so zooming in gives a finer brush.
    const radius = roundCoordinate(Math.max(sizeInput.valueAsNumber / 2 / this.viewport.scale, MIN_RADIUS));
    this.#lastPoint = this.#getPoint(event);
    this.#stroke = { mode: this.mode, radius, softness: $("#brush-softness").valueAsNumber, points: [this.#lastPoint] };
    $("#traces").setAttribute("viewBox", `0 0 ${this.viewport.width} ${this.viewport.height}`);
    this.#trace = $("#traces").appendChild(document.createElementNS(SVG_NAMESPACE, "polyline"));
    this.#trace.setAttribute("class", this.mode);
    this.#trace.setAttribute("stroke-width", 2 * radius);
    this.#drawTrace();
  }

  continueDrag(event) {
    const { points, radius } = this.#stroke;
    const samples = event.getCoalescedEvents?.() ?? [];
    for (const sample of samples.length ? samples : [event]) {
      this.#lastPoint = this.#getPoint(sample);
      const [x, y] = this.#lastPoint;
      const [previousX, previousY] = points.at(-1);
      if (Math.hypot(x - previousX, y - previousY) >= MIN_POINT_SPACING * radius) points.push(this.#lastPoint);
    }
    this.#drawTrace();
  }

  finishDrag() {
    if (this.#stroke.points.at(-1) !== this.#lastPoint) this.#stroke.points.push(this.#lastPoint);
    this.#trace.classList.add("finished");
    this.onStroke(this.#stroke);
  }

  cancelDrag() {
    this.#trace.remove();
  }

  removeFinishedTraces() {
    for (const trace of $("#traces").querySelectorAll(".finished")) trace.remove();
  }

  #getPoint(event) {
    return this.viewport.getPhotoPoint(event).map(roundCoordinate);
  }

  #drawTrace() {
    this.#trace.setAttribute("points", [...this.#stroke.points, this.#lastPoint].join(" "));
  }

  #moveCursor({ clientX, clientY }) {
    const { left, top } = $("#frame").getBoundingClientRect();
    Object.assign(cursor.style, { left: `${clientX - left}px`, top: `${clientY - top}px` });
    this.#resizeCursor();
  }

  #resizeCursor() {
    cursor.style.width = `${sizeInput.value}px`;
  }
}

function roundCoordinate(value) {
  return Math.round(10 * value) / 10;
}
