// The thumbnail gallery and its filters. Photos stay in the session's order.

import { getUrl } from "./api.js";
import { $, $$, formatCount, setPressed, setText } from "./common.js";
import { setThumbnailUrl } from "./thumbnails.js";

const FILTERS = {
  all: () => true,
  changed: (state) => state.changed,
  doubtful: (state) => state.doubtful,
  unreviewed: (state) => !state.reviewed,
};
const list = $("#tiles");

export class Gallery {
  #photos = [];
  #tiles = new Map();
  #filterName = "all";
  // A photo that stops matching stays listed until a filter is chosen, so Next and Previous remain inverses.
  #listedPhotos = new Set();

  constructor({ onOpen, onFilter }) {
    this.onOpen = onOpen;
    for (const button of $$("#filters button")) {
      button.onclick = () => {
        this.#filterName = button.dataset.filter;
        this.#listedPhotos.clear();
        this.showPhotos(this.#photos);
        onFilter();
      };
    }
  }

  get listedPhotos() {
    return this.#photos.filter((photo) => this.#listedPhotos.has(photo));
  }

  // Returns the nearest listed photo after `photo` if `direction` is 1, or before it if `direction` is -1.
  getNeighbour(photo, direction) {
    const index = this.#photos.indexOf(photo);
    const candidates = direction > 0 ? this.#photos.slice(index + 1) : this.#photos.slice(0, index).reverse();
    return candidates.find((candidate) => this.#listedPhotos.has(candidate));
  }

  showPhotos(photos) {
    for (const photo of new Set(this.#photos).difference(new Set(photos))) {
      this.#tiles.get(photo).remove();
      this.#tiles.delete(photo);
      this.#listedPhotos.delete(photo);
    }
    this.#photos = photos;
    let nextTile = list.firstElementChild;
    for (const photo of photos) {
      if (FILTERS[this.#filterName](photo.state)) this.#listedPhotos.add(photo);
      const tile = this.#tiles.get(photo) ?? this.#createTile(photo);
      if (tile === nextTile) nextTile = tile.nextElementSibling;
      else list.insertBefore(tile, nextTile);
      tile.toggleAttribute("hidden", !this.#listedPhotos.has(photo));
      if (tile.renderedState !== photo.state) renderTile(tile, photo);
    }
    for (const button of $$("#filters button")) {
      const matchesFilter = FILTERS[button.dataset.filter];
      setPressed(button, button.dataset.filter === this.#filterName);
      setText($("small", button), `${photos.filter((photo) => matchesFilter(photo.state)).length}`);
    }
    const changedCount = photos.filter((photo) => photo.state.changed).length;
    setText($("#count"), `${formatCount(photos.length, "photo")}, ${changedCount} changed`);
    $("#no-match").hidden = this.#listedPhotos.size > 0;
  }

  highlightTile(photo) {
    $("[aria-current]", list)?.removeAttribute("aria-current");
    this.#tiles.get(photo)?.setAttribute("aria-current", true);
    if (list.scrollHeight > list.clientHeight) this.#tiles.get(photo)?.scrollIntoView({ block: "nearest" });
  }

  #createTile(photo) {
    const tile = $("#tile").content.firstElementChild.cloneNode(true);
    tile.title = photo.state.name;
    $(".name", tile).textContent = photo.state.name;
    tile.onclick = () => this.onOpen(photo);
    this.#tiles.set(photo, tile);
    return tile;
  }
}

function renderTile(tile, { state, path }) {
  tile.renderedState = state;
  setThumbnailUrl($("img", tile), getUrl(`${path}/thumbnail?version=${state.thumbnailVersion}`));
  $("small", tile).textContent = state.summary;
  for (const name of ["changed", "doubtful", "reviewed", "error"]) tile.classList.toggle(name, Boolean(state[name]));
}
