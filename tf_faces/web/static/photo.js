// One photo. The server owns its edit: the client sends single changes, so it cannot overwrite those of another tab.

import { sendRequest } from "./api.js";
import { coalesceCalls } from "./common.js";
import { setErrors, showError } from "./messages.js";

export class Photo {
  state; // The result of `SessionSerializer._serialize_state`, which the session polls.
  detail; // The result of `serialize_detail`, once the photo has been opened.
  error = ""; // Why `detail` could not be loaded.
  #unsentChanges = [];
  #activeChange = null;
  #needsDetail = false;
  #isSending = false;

  // `onUpdate` is called whenever a request has completed.
  constructor(state, onUpdate) {
    this.state = state;
    this.onUpdate = onUpdate;
    this.path = `photos/${state.key}`;
  }

  get hasUnsavedChanges() {
    return Boolean(this.#activeChange) || this.#unsentChanges.length > 0;
  }

  get isBusy() {
    return this.hasUnsavedChanges || this.#needsDetail || this.#isSending || !(this.detail || this.error);
  }

  // Whether the edit was changed elsewhere after `detail` was loaded.
  get isDetailStale() {
    return Boolean(this.detail) && this.state.revision > this.detail.revision;
  }

  // Returns the control values of a face, including changes that are not saved yet.
  getFaceEdit(faceIndex) {
    const changes = [this.#activeChange, ...this.#unsentChanges].filter((change) => change?.faceIndex === faceIndex);
    return Object.assign({}, this.detail.faces[faceIndex].edit, ...changes.map((change) => change.values));
  }

  loadDetail() {
    this.#needsDetail = true;
    return this.flushChanges();
  }

  // Queues `change`, a request body for `Editor.change_photo`. Unsent changes with the same `gesture` are merged.
  sendChange(change) {
    if (change.gesture && this.#unsentChanges.at(-1)?.gesture === change.gesture) this.#unsentChanges.pop();
    this.#unsentChanges.push(change);
    return this.flushChanges();
  }

  // Resolves when every queued change has been saved or reported as failed.
  flushChanges = coalesceCalls(async () => {
    while (this.#unsentChanges.length || this.#needsDetail) {
      this.#isSending = true;
      this.#activeChange = this.#unsentChanges.shift() ?? null;
      this.#needsDetail = false;
      await (this.#activeChange ? this.#saveChange(this.#activeChange) : this.#fetchDetail());
      this.#activeChange = null;
      this.#isSending = false;
      this.onUpdate(this);
    }
  });

  async #saveChange(change) {
    try {
      this.detail = await sendRequest("POST", `${this.path}/changes`, change);
      setErrors("action", []);
    } catch (error) {
      const reason = error.isConnectionError ? "the last change was not saved" : error.message;
      setErrors("action", [`${this.state.name}: ${reason}`]);
      this.#needsDetail = !error.isConnectionError;
    }
  }

  async #fetchDetail() {
    try {
      this.detail = await sendRequest("GET", this.path);
      this.error = "";
    } catch (error) {
      if (error.isConnectionError) showError("connection", error);
      this.detail = undefined;
      this.error = error.message;
    }
  }
}
