// The upload queue. Files are announced to the server first, so that it can list those that never arrive.

import { sendRequest } from "./api.js";
import { $ } from "./common.js";
import { setErrors, showProgress } from "./messages.js";

export class Uploader {
  #queue = Promise.resolve();
  #abortController = new AbortController();
  #errors = [];
  #completedCount = 0;
  #totalCount = 0;

  // The async `onUploaded(key, isFirst)` is called for each photo; `isFirst` is true for the first of a selection.
  constructor(onUploaded) {
    this.onUploaded = onUploaded;
  }

  get isActive() {
    return this.#totalCount > 0;
  }

  addFiles(files) {
    if (!this.isActive) this.#setErrors([]);
    const { signal } = this.#abortController;
    const descriptions = files.map(({ name, size }) => ({ name, byteCount: size }));
    const announcement = sendRequest("POST", "uploads", descriptions).catch(({ message }) => message);
    this.#totalCount += files.length;
    this.#updateProgress();
    this.#queue = this.#queue.then(async () => this.#uploadFiles(files, await announcement, signal));
  }

  // Resolves when every queued upload has succeeded or failed.
  async waitUntilIdle() {
    while (this.isActive) await this.#queue;
  }

  // Stops the current upload, and discards the queued ones.
  abortUploads() {
    this.#abortController.abort();
    this.#abortController = new AbortController();
    this.#setErrors([]);
    return this.#queue;
  }

  // `uploads` has an `id` or an `error` for each file. It is an error message if the announcement failed.
  async #uploadFiles(files, uploads, signal) {
    const isAnnounced = Array.isArray(uploads);
    if (!isAnnounced) this.#setErrors([...this.#errors, `The files were not added: ${uploads}`]);
    let uploadedCount = 0;
    for (const [index, file] of files.entries()) {
      try {
        if (isAnnounced && !signal.aborted) {
          await this.onUploaded(await uploadFile(file, uploads[index], signal), uploadedCount++ === 0);
        }
      } catch (error) {
        if (!signal.aborted) this.#setErrors([...this.#errors, `${file.name}: ${error.message}`]);
      }
      this.#completedCount++;
      this.#updateProgress();
    }
  }

  #setErrors(errors) {
    this.#errors = errors;
    setErrors("upload", errors);
  }

  #updateProgress() {
    const text = `Adding photo ${this.#completedCount + 1} of ${this.#totalCount}`;
    showProgress($("#upload-progress"), text, this.#completedCount, this.#totalCount);
    if (this.#completedCount === this.#totalCount) {
      this.#completedCount = 0;
      this.#totalCount = 0;
    }
  }
}

// Returns the key of the new photo.
async function uploadFile(file, { id, error }, signal) {
  if (error) throw new Error(error);
  try {
    await file.slice(0, 1).arrayBuffer(); // Otherwise fetch reports an unreadable file as a connection error.
  } catch (readError) {
    await sendRequest("DELETE", "uploads", [id]);
    throw readError;
  }
  return (await sendRequest("PUT", `uploads/${id}`, file, signal)).key;
}
