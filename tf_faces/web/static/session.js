// The client's copy of the server's session. Polling applies background results and the changes of other tabs.

import { sendRequest } from "./api.js";
import { coalesceCalls } from "./common.js";
import { setErrors, showError } from "./messages.js";
import { Photo } from "./photo.js";

const POLL_INTERVAL_MS = 700;

export class Session {
  photos = new Map(); // By key, in gallery order.
  state = { version: 0 }; // The latest response of GET /session.

  // `onUpdate` is called after each poll, and `onPhotoUpdate` after each request of a photo.
  constructor({ onUpdate, onPhotoUpdate }) {
    this.onUpdate = onUpdate;
    this.onPhotoUpdate = onPhotoUpdate;
  }

  async startPolling() {
    await this.refresh();
    setTimeout(() => this.startPolling(), POLL_INTERVAL_MS);
  }

  // Fetches the photos that changed since the last call.
  refresh = coalesceCalls(async () => {
    try {
      this.state = await sendRequest("GET", `session?since=${this.state.version}`);
    } catch (error) {
      showError("connection", error);
      return;
    }
    setErrors("connection", []);
    for (const state of this.state.photos) {
      if (this.photos.has(state.key)) this.photos.get(state.key).state = state;
      else this.photos.set(state.key, new Photo(state, this.onPhotoUpdate));
    }
    if (this.state.keys) this.photos = new Map(this.state.keys.map((key) => [key, this.photos.get(key)]));
    this.onUpdate();
  });

  // Sends a request that changes the session, and returns its response once the change has been fetched.
  async sendUpdate(...request) {
    const response = await sendRequest(...request);
    await this.refresh();
    return response;
  }

  flushChanges() {
    return Promise.all(this.photos.values().map((photo) => photo.flushChanges()));
  }
}
