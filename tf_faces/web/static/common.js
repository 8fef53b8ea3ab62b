// DOM and async utilities.

export const $ = (selector, parent = document) => parent.querySelector(selector);
export const $$ = (selector, parent = document) => [...parent.querySelectorAll(selector)];
export const clamp = (value, minimum, maximum) => Math.min(Math.max(value, minimum), maximum);
export const isPressed = (button) => button.getAttribute("aria-pressed") === "true";
export const setPressed = (button, pressed) => button.setAttribute("aria-pressed", pressed);
export const formatCount = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

// Assigning the same text would clear a selection, and repeat a screen reader's announcement.
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

// Wraps `task` so that it runs serially. Calls made during a run share one follow-up run.
export function coalesceCalls(task) {
  let currentRun = Promise.resolve();
  let pendingRun = null;
  return () => {
    pendingRun ??= currentRun.then(() => {
      pendingRun = null;
      return task();
    });
    currentRun = pendingRun.catch(() => {});
    return pendingRun;
  };
}

// Renders one button per face in `parent` and returns them. Existing buttons are reused to preserve keyboard focus.
export function renderFaceButtons(parent, faces, selectedIndex, onSelect) {
  while (parent.children.length > faces.length) parent.lastChild.remove();
  return faces.map((face, index) => {
    const button = parent.children[index] ?? parent.appendChild(document.createElement("button"));
    button.dataset.number = index + 1;
    button.setAttribute("aria-label", `Face ${index + 1}: ${face.status}`);
    button.classList.toggle("changed", face.changed);
    setPressed(button, index === selectedIndex);
    button.onclick = () => onSelect(index);
    return button;
  });
}
