// Loads the visible thumbnails one at a time, so that they leave the browser's other connections to the editor.

import { coalesceCalls } from "./common.js";

const PRELOAD_MARGIN = "300px";
const urls = new WeakMap(); // The URL that each <img> should show.
const visibleImages = new Set();

const observer = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) visibleImages[isIntersecting ? "add" : "delete"](target);
    loadStaleImages();
  },
  { rootMargin: PRELOAD_MARGIN, scrollMargin: PRELOAD_MARGIN },
);

const loadStaleImages = coalesceCalls(async () => {
  for (const image of visibleImages) {
    if (image.getAttribute("src") === urls.get(image)) continue;
    image.src = urls.get(image);
    const isLoaded = await image.decode().then(
      () => true,
      () => false, // The tile shows the photo's error.
    );
    image.classList.toggle("failed", !isLoaded);
  }
});

export function setThumbnailUrl(image, url) {
  urls.set(image, url);
  observer.observe(image);
  loadStaleImages();
}
