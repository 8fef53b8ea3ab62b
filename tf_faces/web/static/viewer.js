// The before/after viewer: connects the viewport, the previews, the divider, the face outlines and the tools.

import { Brush } from "./brush.js";
import { $, $$, isPressed, renderFaceButtons, setPressed } from "./common.js";
import { Divider } from "./divider.js";
import { FaceMarker } from "./face_marker.js";
import { initializeGestures } from "./gestures.js";
import { Previews } from "./previews.js";
import { Viewport } from "./viewport.js";

const OUTLINE_TOP_MARGIN = 0.3; // Fraction of the face's height. The face rectangle starts at the eyebrows.
const OUTLINE_SIDE_MARGIN = 0.08; // Fraction of the face's width, on each side.

export class Viewer {
  #photo;
  #faceIndex = 0;
  #isLaidOut = false; // Whether the viewport has the size of `#photo`.
  #toolName = "";

  // `onChange` receives a change to the photo's edit, from the brush or the face marker.
  constructor({ onSelect, onChange }) {
    this.onSelect = onSelect;
    this.viewport = new Viewport(() => this.#updateView());
    this.divider = new Divider(this.viewport);
    this.previews = new Previews(this.viewport, () => this.#updateBusyState());
    this.brush = new Brush(this.viewport, (stroke) => onChange({ type: "stroke", stroke }));
    const marker = new FaceMarker(this.viewport, (rectangle) => {
      this.selectTool("");
      onChange({ type: "mark", rectangle });
    });
    initializeGestures(this.viewport, () => ({ mark: marker, erase: this.brush, restore: this.brush })[this.#toolName]);
    for (const button of $$("[data-tool]")) button.onclick = () => this.toggleTool(button.dataset.tool);
    $("#mask").onclick = () => {
      setPressed($("#mask"), !isPressed($("#mask")));
      $("#after-label").textContent = isPressed($("#mask")) ? "Mask" : "After";
      this.revealSelectedFace();
      this.#updateView();
    };
  }

  // Whether the "after" preview of the open photo is on screen.
  get isPhotoVisible() {
    return $("#after .overview").hasAttribute("src");
  }

  showPhoto(photo, faceIndex) {
    if (photo !== this.#photo || !photo?.detail) this.#isLaidOut = false;
    if (photo !== this.#photo) {
      this.brush.removeFinishedTraces();
      if (this.#toolName === "mark") this.selectTool("");
    }
    const isNewSelection = !this.#isLaidOut || faceIndex !== this.#faceIndex;
    this.#photo = photo;
    this.#faceIndex = faceIndex;
    this.previews.setPhoto(photo?.detail && photo);
    $("#frame").classList.toggle("empty", !photo?.detail);
    if (photo?.detail) this.#showFaces(photo.detail, isNewSelection);
    this.#updateView();
  }

  toggleTool(name) {
    this.selectTool(name === this.#toolName ? "" : name);
  }

  // `name` is "erase", "restore", "mark", or "" for none.
  selectTool(name) {
    this.#toolName = name;
    this.brush.mode = name;
    $("#viewer").dataset.activeTool = name;
    for (const button of $$("[data-tool]")) setPressed(button, button.dataset.tool === name);
    if (name) $("#viewer").scrollIntoView({ block: "nearest" });
  }

  // Moves the divider so that the selected face is on the "after" side.
  revealSelectedFace() {
    this.divider.moveLeftOf($$("#outlines [aria-pressed=true]"));
  }

  #showFaces({ width, height, faces }, isNewSelection) {
    if (isNewSelection) this.viewport.showPhoto(width, height, faces[this.#faceIndex]?.rectangle);
    const outlines = renderFaceButtons($("#outlines"), faces, this.#faceIndex, this.onSelect);
    for (const [index, outline] of outlines.entries()) {
      const [x, y, faceWidth, faceHeight] = faces[index].rectangle;
      const left = x - OUTLINE_SIDE_MARGIN * faceWidth;
      const right = x + (1 + OUTLINE_SIDE_MARGIN) * faceWidth;
      this.viewport.positionElement(outline, [left, y - OUTLINE_TOP_MARGIN * faceHeight, right, y + faceHeight]);
    }
    if (!this.#isLaidOut) {
      this.divider.moveTo(1);
      this.divider.moveLeftOf(outlines);
    } else if (isNewSelection) {
      this.revealSelectedFace();
    }
    this.#isLaidOut = true;
  }

  #updateView() {
    this.divider.moveTo();
    this.previews.refresh();
    this.#updateBusyState();
  }

  #updateBusyState() {
    const isBusy = this.previews.isBusy || Boolean(this.#photo?.isBusy);
    $("#viewer").setAttribute("aria-busy", isBusy);
    if (!isBusy) this.brush.removeFinishedTraces();
  }
}
