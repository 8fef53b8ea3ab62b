// The actions on uploaded photos: download, remove and clear.

import { sendRequest, startDownload } from "./api.js";
import { $, formatCount } from "./common.js";
import { hideNotice, setClickAction, showNotice } from "./messages.js";

const MAX_LISTED_NAME_COUNT = 20;

export function initializeUploadActions({ session, uploader, getCurrentPhoto, openPhoto }) {
  // Each download is prepared by a POST, since a link cannot report a write error.
  async function downloadPhoto() {
    const photo = getCurrentPhoto();
    await photo.flushChanges();
    await sendRequest("POST", `${photo.path}/result`);
    startDownload(`${photo.path}/result`);
  }

  async function downloadZip() {
    await uploader.waitUntilIdle();
    await session.flushChanges();
    const { omittedNames } = await sendRequest("POST", "zip");
    startDownload("zip");
    if (omittedNames.length) showNotice(`Not in the zip, because of an error: ${formatNames(omittedNames)}.`);
  }

  async function removePhoto() {
    const { path, state } = getCurrentPhoto();
    await session.sendUpdate("DELETE", path);
    showNotice(`Removed ${state.name}.`, {
      onClose: () => sendRequest("DELETE", `removed/${state.key}`),
      async onUndo() {
        await session.sendUpdate("POST", `removed/${state.key}`);
        openPhoto(session.photos.get(state.key));
      },
    });
  }

  async function removeAllPhotos() {
    if (!confirm("Take every photo off this page, with its edits? Your originals are not touched.")) return;
    await uploader.abortUploads();
    await session.sendUpdate("DELETE", "photos");
    hideNotice();
  }

  setClickAction($("#download"), downloadPhoto);
  setClickAction($("#download-all"), downloadZip);
  setClickAction($("#remove"), removePhoto);
  setClickAction($("#remove-all"), removeAllPhotos);
  setClickAction($("#interrupted button"), () => {
    const ids = session.state.interruptedUploads.map(({ id }) => id);
    return session.sendUpdate("DELETE", "uploads", ids);
  });
}

// Returns the message for files that a closed tab did not finish uploading.
export function describeInterruptedUploads(uploads) {
  const names = formatNames(uploads.map(({ name }) => name));
  return `An upload was interrupted, and left out ${formatCount(uploads.length, "file")}: ${names}.`;
}

function formatNames(names) {
  const unlistedCount = names.length - MAX_LISTED_NAME_COUNT;
  return names.slice(0, MAX_LISTED_NAME_COUNT).join(", ") + (unlistedCount > 0 ? ` and ${unlistedCount} more` : "");
}
