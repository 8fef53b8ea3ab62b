// The preview images of the open photo: an overview at the fitted size and, when zoomed in, the visible detail.
// A very large face is first drawn with a draft of its correction, and then exactly once the user pauses.

import { getUrl, sendRequest } from "./api.js";
import { $, $$, coalesceCalls, isPressed } from "./common.js";
import { setErrors, showError } from "./messages.js";

const EXACT_PREVIEW_DELAY_MS = 600;

export class Previews {
  #photo;
  #pendingCount = 0;
  #exactDetail; // The `Photo.detail` for which exact previews are due.
  #exactTimer;

  // `onIdle` is called when no load is pending.
  constructor(viewport, onIdle) {
    this.viewport = viewport;
    this.onIdle = onIdle;
  }

  get isBusy() {
    return this.#pendingCount > 0;
  }

  setPhoto(photo) {
    if (photo === this.#photo) return;
    this.#photo = photo;
    setErrors("preview", []);
    for (const image of $$("#image img")) image.removeAttribute("src");
  }

  async refresh() {
    clearTimeout(this.#exactTimer);
    this.#pendingCount++;
    await this.#loadStaleImages();
    if (--this.#pendingCount > 0) return;
    this.onIdle();
    this.#scheduleExactPreview();
  }

  #scheduleExactPreview() {
    const detail = this.#photo?.detail;
    if (!detail || detail === this.#exactDetail) return;
    if (this.viewport.zoom <= Math.min(this.viewport.fitZoom, detail.maxDraftZoom)) return;
    this.#exactTimer = setTimeout(() => {
      if ($("#viewer:active, #panel:active") || this.#photo?.isBusy) return this.#scheduleExactPreview();
      this.#exactDetail = detail;
      this.refresh();
    }, EXACT_PREVIEW_DELAY_MS);
  }

  // Loads the detail before the overview, and "after" before "before".
  #loadStaleImages = coalesceCalls(async () => {
    const { viewport } = this;
    const photo = this.#photo;
    if (!photo?.detail || !viewport.fitZoom) return;
    const layer = isPressed($("#mask")) ? "mask" : "after";
    const overview = { box: [0, 0, viewport.width, viewport.height], zoom: Math.min(1, viewport.fitZoom) };
    const detail = { box: viewport.getVisibleBox(), zoom: Math.min(1, viewport.zoom) };
    const needsDetail = detail.zoom > overview.zoom;
    const regions = needsDetail ? { detail } : {};
    // The detail covers the overview, so a change updates the overview only once the user pauses.
    if (!needsDetail || photo.detail === this.#exactDetail || !$("#after .overview").src) regions.overview = overview;
    const { revision, maxDraftZoom } = photo.detail;
    const isExactDue = photo.detail === this.#exactDetail;
    try {
      for (const [className, { box, zoom }] of Object.entries(regions)) {
        const query = new URLSearchParams({ box, zoom });
        const afterPath = `${layer}?${query}&revision=${revision}&exact=${isExactDue && zoom > maxDraftZoom}`;
        await this.#loadImage(photo, $(`#after .${className}`), afterPath, box);
        await this.#loadImage(photo, $(`#before .${className}`), `before?${query}`, box);
      }
      if (!needsDetail) for (const image of $$("#image .detail")) image.removeAttribute("src");
      setErrors("preview", []);
    } catch (error) {
      if (photo === this.#photo) showError("preview", error, photo.state.name);
    }
  });

  // Replaces `oldImage` only after the new image is decoded, to avoid flicker.
  async #loadImage(photo, oldImage, relativePath, box) {
    const path = `${photo.path}/${relativePath}`;
    const src = getUrl(path);
    if (photo !== this.#photo || oldImage.getAttribute("src") === src) return;
    const image = Object.assign(new Image(), { className: oldImage.className, alt: oldImage.alt, src });
    await image.decode().catch(() => sendRequest("GET", path)); // decode() does not expose the server's error message.
    if (photo !== this.#photo) return;
    this.viewport.positionElement(image, box);
    oldImage.replaceWith(image);
  }
}
