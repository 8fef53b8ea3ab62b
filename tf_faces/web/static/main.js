// Entry point: holds the selection state, and connects the session to the gallery, the viewer and the control panel.

import { sendRequest } from "./api.js";
import { $, coalesceCalls, formatCount, setText } from "./common.js";
import { initializeFileInput } from "./file_input.js";
import { Gallery } from "./gallery.js";
import { initializeShortcuts } from "./keyboard.js";
import { runAction, setErrors, showError, showNotice, showProgress } from "./messages.js";
import { Panel } from "./panel.js";
import { Session } from "./session.js";
import { describeInterruptedUploads, initializeUploadActions } from "./upload_actions.js";
import { Uploader } from "./uploader.js";
import { Viewer } from "./viewer.js";

const SETTING_LABELS = { strength: "Strength", fill: "Fill light" };

let currentPhoto;
let selectedFaceIndex = null; // Null selects the first changed face, once the faces are known.
let shouldMarkReviewed = false; // Whether leaving the open photo marks it as reviewed.

const session = new Session({ onUpdate: renderSession, onPhotoUpdate: renderSelection });
const gallery = new Gallery({
  onOpen(photo) {
    navigateTo(photo);
    $("#viewer").scrollIntoView({ block: "nearest" });
  },
  onFilter() {
    const photos = gallery.listedPhotos;
    if (photos.length && !photos.includes(currentPhoto)) openPhoto(photos[0]);
    renderSelection();
  },
});
const viewer = new Viewer({ onSelect: selectFace, onChange: sendChange });
const panel = new Panel({ onSelect: selectFace, onChange: sendChange, onApplyToAll: applyToAll });
const uploader = new Uploader(async (key, isFirst) => {
  await session.refresh();
  if (isFirst && session.photos.has(key)) openPhoto(session.photos.get(key));
});

// Coalesced, so that holding an arrow key does not queue a decode of every photo that it passes.
const loadCurrentPhoto = coalesceCalls(async () => {
  const photo = currentPhoto;
  if (!photo) return;
  const reportError = (error) => photo === currentPhoto && showError("action", error, photo.state.name);
  await Promise.all([photo.loadDetail(), sendRequest("PUT", "current", photo.state.key).catch(reportError)]);
});

function renderSession() {
  const { directory, hasFill, currentKey, interruptedUploads } = session.state;
  const photos = [...session.photos.values()];
  document.body.dataset.mode = directory ? "directory" : "uploads";
  document.body.classList.toggle("has-photos", photos.length > 0);
  setText($("#directory"), directory ?? "");
  $("#fill-field").hidden = !hasFill;
  $("#interrupted").hidden = !interruptedUploads.length || uploader.isActive;
  setText($("#interrupted span"), describeInterruptedUploads(interruptedUploads));
  const failedStates = photos.map((photo) => photo.state).filter((state) => state.error);
  setErrors("photos", failedStates.map(({ name, error }) => `${name}: ${error}`));
  const doneCount = photos.filter((photo) => !photo.state.pending).length;
  showProgress($("#progress"), `${doneCount} of ${photos.length} done`, doneCount, photos.length);

  const candidates = currentPhoto
    ? [currentPhoto, gallery.getNeighbour(currentPhoto, 1), gallery.getNeighbour(currentPhoto, -1)]
    : [session.photos.get(currentKey)];
  gallery.showPhotos(photos);
  const photo = candidates.find((candidate) => photos.includes(candidate)) ?? photos[0];
  if (photo !== currentPhoto) return openPhoto(photo);
  const isErrorResolved = photo?.error && !photo.state.error && !photo.state.pending;
  if ((photo?.isDetailStale || isErrorResolved) && !photo.isBusy) {
    photo.loadDetail();
    renderSelection();
  } else {
    renderControls();
  }
}

function renderSelection() {
  const faces = currentPhoto?.detail?.faces;
  if (faces && !faces[selectedFaceIndex]) selectedFaceIndex = Math.max(0, faces.findIndex((face) => face.changed));
  viewer.showPhoto(currentPhoto, selectedFaceIndex);
  renderControls();
}

function renderControls() {
  if (!currentPhoto) return;
  panel.showPhoto(currentPhoto, selectedFaceIndex);
  $("#previous").disabled = !gallery.getNeighbour(currentPhoto, -1);
  $("#next").disabled = !gallery.getNeighbour(currentPhoto, 1);
}

function openPhoto(photo) {
  if (photo === currentPhoto) return;
  currentPhoto = photo;
  selectedFaceIndex = null;
  shouldMarkReviewed = true;
  setErrors("action", []);
  gallery.highlightTile(photo);
  if (photo) {
    photo.detail = undefined; // Its file or its edit may have changed since it was last open.
    photo.error = "";
    loadCurrentPhoto();
  }
  renderSelection();
}

// Opens `photo` at the user's request, and marks the previous photo as reviewed if it was displayed.
function navigateTo(photo) {
  if (!photo || photo === currentPhoto) return;
  if (shouldMarkReviewed && viewer.isPhotoVisible) setReviewed(true);
  openPhoto(photo);
}

function openNeighbour(direction) {
  navigateTo(currentPhoto && gallery.getNeighbour(currentPhoto, direction));
}

function setReviewed(reviewed) {
  shouldMarkReviewed = false;
  const photo = currentPhoto;
  const previousState = photo.state;
  photo.state = { ...previousState, reviewed };
  session.sendUpdate("PUT", `${photo.path}/reviewed`, reviewed).catch((error) => {
    photo.state = { ...photo.state, reviewed: previousState.reviewed };
    showError("action", error, photo.state.name);
  });
}

function selectFace(index) {
  selectedFaceIndex = index;
  renderSelection();
}

async function sendChange(change) {
  const photo = currentPhoto;
  if (!photo?.detail) return;
  const previousFaceCount = photo.detail.faces.length;
  const completion = photo.sendChange(change);
  if (change.type !== "stroke") viewer.revealSelectedFace();
  $("#viewer").setAttribute("aria-busy", true);
  renderControls();
  await completion;
  const faceCount = photo.detail?.faces.length;
  if (change.type === "mark" && photo === currentPhoto && faceCount > previousFaceCount) selectFace(faceCount - 1);
}

function applyToAll(name, value) {
  return runAction(async () => {
    showNotice(`Setting ${SETTING_LABELS[name]} to ${value}…`);
    await session.flushChanges();
    const { gesture, photoCount } = await session.sendUpdate("POST", "settings", { name, value });
    showNotice(`${SETTING_LABELS[name]} is ${value} for every face of ${formatCount(photoCount, "photo")}.`, {
      onUndo: () => session.sendUpdate("DELETE", `settings/${gesture}`),
    });
  });
}

function addFiles(files) {
  if (session.state.directory) setErrors("action", ["This page reviews one directory, and takes no other photos."]);
  else uploader.addFiles(files);
}

initializeFileInput(addFiles);
initializeUploadActions({ session, uploader, getCurrentPhoto: () => currentPhoto, openPhoto });
for (const type of ["undo", "redo", "reset"]) $(`#${type}`).onclick = () => sendChange({ type });
$("#previous").onclick = () => openNeighbour(-1);
$("#next").onclick = () => openNeighbour(1);
$("#reviewed").onchange = ({ target }) => setReviewed(target.checked);
initializeShortcuts({
  ArrowLeft: () => openNeighbour(-1),
  ArrowRight: () => openNeighbour(1),
  Escape: () => viewer.selectTool(""),
  e: () => viewer.toggleTool("erase"),
  r: () => viewer.toggleTool("restore"),
  "[": () => viewer.brush.stepSize(-1),
  "]": () => viewer.brush.stepSize(1),
  "-": () => viewer.viewport.stepZoom(-1),
  "+": () => viewer.viewport.stepZoom(1),
  "=": () => viewer.viewport.stepZoom(1),
  "Control+z": () => sendChange({ type: "undo" }),
  "Control+Shift+z": () => sendChange({ type: "redo" }),
  "Control+y": () => sendChange({ type: "redo" }),
});
window.onbeforeunload = (event) => {
  if (uploader.isActive || session.photos.values().some((photo) => photo.hasUnsavedChanges)) event.preventDefault();
};
session.startPolling();
