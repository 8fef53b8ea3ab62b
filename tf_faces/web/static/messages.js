// The error banner, the notice with its Undo button, and the progress bar.

import { $, setText } from "./common.js";

const errorsBySource = new Map(); // The current messages of each source.
const dismissedErrors = new Set();
let onNoticeClosed;

// Replaces the messages of `source`. Each source calls this again when its cause is gone.
export function setErrors(source, messages) {
  errorsBySource.set(source, messages);
  const currentErrors = new Set([...errorsBySource.values()].flat());
  for (const message of dismissedErrors.difference(currentErrors)) dismissedErrors.delete(message);
  const visibleErrors = [...currentErrors.difference(dismissedErrors)];
  const list = $("#errors ul");
  while (list.children.length > visibleErrors.length) list.lastChild.remove();
  visibleErrors.forEach((message, index) => {
    setText(list.children[index] ?? list.appendChild(document.createElement("li")), message);
  });
  $("#errors").hidden = !visibleErrors.length;
}

// Shows `error` until the next call with `source`. A connection error is shown until the next successful poll.
export function showError(source, error, prefix) {
  if (error.isConnectionError) setErrors("connection", [error.message]);
  else setErrors(source, [prefix ? `${prefix}: ${error.message}` : error.message]);
}

// Runs a user action. Its error, if any, is shown until the next action starts.
export async function runAction(action, prefix) {
  setErrors("action", []);
  try {
    await action();
  } catch (error) {
    showError("action", error, prefix);
  }
}

// Runs the async `action` on click, and disables `button` until it completes.
export function setClickAction(button, action) {
  button.onclick = async (event) => {
    if (event.detail > 1) return; // The second click of a double-click would act on the next photo.
    button.disabled = true;
    await runAction(action);
    button.disabled = false;
  };
}

// Replaces the notice. `onUndo` enables its Undo button, and `onClose` is called if the user closes it instead.
export function showNotice(text, { onUndo, onClose } = {}) {
  $("#notice span").textContent = text;
  $("#notice").hidden = false;
  $("#notice-undo").hidden = !onUndo;
  onNoticeClosed = onClose;
  setClickAction($("#notice-undo"), () => {
    hideNotice();
    return onUndo();
  });
}

export function hideNotice() {
  $("#notice").hidden = true;
}

// Hides `progressBar` when `completedCount` reaches `totalCount`.
export function showProgress(progressBar, text, completedCount, totalCount) {
  progressBar.hidden = completedCount >= totalCount;
  setText($("span", progressBar), text);
  Object.assign($("progress", progressBar), { max: totalCount || 1, value: completedCount });
}

$("#errors button").onclick = () => {
  for (const message of [...errorsBySource.values()].flat()) dismissedErrors.add(message);
  setErrors("action", []);
};
setClickAction($("#notice-close"), () => {
  hideNotice();
  return onNoticeClosed?.();
});
