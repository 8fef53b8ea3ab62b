// Pointer input on the photo. One pointer uses the active tool, or pans if there is none. Two fingers pan and zoom.
// A tool has `startDrag(event)`, `continueDrag(event)`, `finishDrag()` and `cancelDrag()`.

import { $ } from "./common.js";

const PRIMARY_BUTTON = 0;
const MIDDLE_BUTTON = 1;

export function initializeGestures(viewport, getActiveTool) {
  const pointers = new Map(); // The latest event of each pressed pointer.
  let draggingTool = null;

  $("#image").onpointerdown = (event) => {
    if (![PRIMARY_BUTTON, MIDDLE_BUTTON].includes(event.button)) return;
    if (event.button === MIDDLE_BUTTON) event.preventDefault(); // Disables autoscroll.
    if (event.isPrimary) pointers.clear();
    pointers.set(event.pointerId, event);
    draggingTool?.cancelDrag();
    draggingTool = pointers.size === 1 && event.button === PRIMARY_BUTTON ? getActiveTool() : null;
    draggingTool?.startDrag(event);
  };

  // Pointer capture is not used, as it would suppress clicks on the face outlines.
  window.addEventListener("pointermove", (event) => {
    if (!pointers.has(event.pointerId)) return;
    const previous = measurePointers([...pointers.values()]);
    pointers.set(event.pointerId, event);
    if (draggingTool) return draggingTool.continueDrag(event);
    const current = measurePointers([...pointers.values()]);
    viewport.scrollBy(previous.clientX - current.clientX, previous.clientY - current.clientY);
    if (previous.distance && current.distance) viewport.zoomBy(current.distance / previous.distance, current);
  });

  for (const type of ["pointerup", "pointercancel"]) {
    window.addEventListener(type, (event) => {
      if (!pointers.delete(event.pointerId)) return;
      if (type === "pointerup") draggingTool?.finishDrag();
      else draggingTool?.cancelDrag();
      draggingTool = null;
    });
  }
}

// Returns the midpoint of the first two pointers and their distance, which is 0 for a single pointer.
function measurePointers([first, second = first]) {
  return {
    clientX: (first.clientX + second.clientX) / 2,
    clientY: (first.clientY + second.clientY) / 2,
    distance: Math.hypot(first.clientX - second.clientX, first.clientY - second.clientY),
  };
}
