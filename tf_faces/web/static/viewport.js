// The zoom level and scroll position of the open photo, and conversions between client and photo coordinates.
// A box is [left, top, right, bottom] and a rectangle is [x, y, width, height], both in photo pixels.

import { $, clamp, setPressed, setText } from "./common.js";

const frame = $("#frame");
const scroller = $("#viewport");
const image = $("#image");

const ZOOM_STEPS = [0.125, 0.25, 0.5, 1, 2, 4]; // Device pixels per photo pixel.
const MAX_ZOOM = ZOOM_STEPS.at(-1);
const MAX_FIT_SCALE = 2; // CSS pixels per photo pixel.
const WHEEL_ZOOM_RATE = 0.004; // The change of log zoom per pixel of wheel movement.

export class Viewport {
  width = 1; // Of the photo, in its pixels.
  height = 1;
  #requestedZoom = null; // Null fits the photo to the frame.
  #focusRectangle;

  // `onChange` is called when the visible region may have changed.
  constructor(onChange) {
    this.onChange = onChange;
    new ResizeObserver(() => this.#updateLayout()).observe(frame);
    scroller.onscroll = onChange;
    scroller.onwheel = (event) => {
      if (!event.ctrlKey) return; // A trackpad's pinch also sets ctrlKey.
      event.preventDefault();
      this.zoomBy(Math.exp(-event.deltaY * WHEEL_ZOOM_RATE), event);
    };
    $("#zoom").onclick = () => this.#setZoom(this.#requestedZoom ? null : 1);
    $("#zoom-in").onclick = () => this.stepZoom(1);
    $("#zoom-out").onclick = () => this.stepZoom(-1);
  }

  // Device pixels per photo pixel.
  get zoom() {
    return this.#requestedZoom ?? this.fitZoom;
  }

  get fitZoom() {
    const scale = Math.min(frame.clientWidth / this.width, frame.clientHeight / this.height, MAX_FIT_SCALE);
    return Math.min(scale * devicePixelRatio, MAX_ZOOM);
  }

  // CSS pixels per photo pixel.
  get scale() {
    return this.zoom / devicePixelRatio;
  }

  // Sets the photo's size, and centres `focusRectangle`.
  showPhoto(width, height, focusRectangle = [0, 0, width, height]) {
    Object.assign(this, { width, height });
    this.#focusRectangle = focusRectangle;
    frame.style.setProperty("--aspect-ratio", width / height);
    this.#updateLayout();
    this.#centreFocus();
  }

  // `direction` is 1 to zoom in, or -1 to zoom out.
  stepZoom(direction) {
    const steps = ZOOM_STEPS.filter((step) => step > this.fitZoom);
    if (direction > 0) this.#setZoom(steps.find((step) => step > this.zoom) ?? MAX_ZOOM);
    else this.#setZoom(steps.findLast((step) => step < this.zoom) ?? null);
  }

  // Multiplies the zoom by `factor`, keeping the photo pixel at `anchor`, {clientX, clientY}, in position.
  zoomBy(factor, anchor) {
    const zoom = Math.min(this.zoom * factor, MAX_ZOOM);
    this.#setZoom(zoom > this.fitZoom ? zoom : null, anchor);
  }

  scrollBy(deltaX, deltaY) {
    scroller.scrollBy(deltaX, deltaY);
  }

  // Returns the visible region of the image as a DOMRect in client coordinates.
  getVisibleRect() {
    const scrollerRect = scroller.getBoundingClientRect();
    const imageRect = image.getBoundingClientRect();
    return new DOMRect(
      Math.max(scrollerRect.left, imageRect.left),
      Math.max(scrollerRect.top, imageRect.top),
      Math.min(imageRect.width, scroller.clientWidth),
      Math.min(imageRect.height, scroller.clientHeight),
    );
  }

  getVisibleBox() {
    const { left, top, right, bottom } = this.getVisibleRect();
    const topLeft = this.getPhotoPoint({ clientX: left, clientY: top }).map(Math.floor);
    const bottomRight = this.getPhotoPoint({ clientX: right, clientY: bottom }).map(Math.ceil);
    return [...this.clampPoint(topLeft), ...this.clampPoint(bottomRight)];
  }

  // Converts client coordinates to [x, y] in photo pixels, which may lie outside the photo.
  getPhotoPoint({ clientX, clientY }) {
    const { left, top, width, height } = image.getBoundingClientRect();
    return [((clientX - left) * this.width) / width, ((clientY - top) * this.height) / height];
  }

  clampPoint([x, y]) {
    return [clamp(x, 0, this.width), clamp(y, 0, this.height)];
  }

  // Positions a child of #image over `box`.
  positionElement(element, [left, top, right, bottom]) {
    const formatPercentage = (length, total) => `${(100 * length) / total}%`;
    Object.assign(element.style, {
      left: formatPercentage(left, this.width),
      top: formatPercentage(top, this.height),
      width: formatPercentage(right - left, this.width),
      height: formatPercentage(bottom - top, this.height),
    });
  }

  // Without `anchor`, a fitted photo zooms to its focus rectangle, and a zoomed one to the centre of the frame.
  #setZoom(zoom, anchor) {
    const { left, top, width, height } = this.getVisibleRect();
    const shouldCentreFocus = !anchor && !this.#requestedZoom;
    anchor ??= { clientX: left + width / 2, clientY: top + height / 2 };
    const [previousX, previousY] = this.getPhotoPoint(anchor);
    this.#requestedZoom = zoom;
    this.#updateLayout();
    const [x, y] = this.getPhotoPoint(anchor);
    if (shouldCentreFocus) this.#centreFocus();
    else scroller.scrollBy((previousX - x) * this.scale, (previousY - y) * this.scale);
  }

  #centreFocus() {
    const [x, y, width, height] = this.#focusRectangle;
    const left = (x + width / 2) * this.scale - scroller.clientWidth / 2;
    const top = (y + height / 2) * this.scale - scroller.clientHeight / 2;
    scroller.scrollTo(left, top);
    this.onChange();
  }

  #updateLayout() {
    Object.assign(image.style, { width: `${this.width * this.scale}px`, height: `${this.height * this.scale}px` });
    image.classList.toggle("pixelated", this.#requestedZoom >= 2);
    setPressed($("#zoom"), Boolean(this.#requestedZoom));
    setText($("#zoom"), this.#requestedZoom ? `${Math.round(100 * this.zoom)}%` : "Fit");
    $("#zoom-in").disabled = this.zoom >= MAX_ZOOM;
    $("#zoom-out").disabled = !this.#requestedZoom;
    this.onChange();
  }
}
