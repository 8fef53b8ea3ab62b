// Keyboard shortcuts.

// `shortcuts` maps a key, such as "ArrowLeft", "e" or "Control+Shift+z", to its handler. Meta counts as Control.
export function initializeShortcuts(shortcuts) {
  window.onkeydown = (event) => {
    const hasControl = event.ctrlKey || event.metaKey;
    const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
    const handler = shortcuts[hasControl ? `Control+${event.shiftKey ? "Shift+" : ""}${key}` : key];
    const isTyping = event.target.matches("[type=number]");
    const isMovingSlider = event.target.matches("[type=range]") && key.startsWith("Arrow");
    if (!handler || event.defaultPrevented || event.altKey || isTyping || isMovingSlider) return;
    event.preventDefault();
    handler();
  };
  // A slider takes the arrow keys only if it was reached by keyboard.
  window.addEventListener("click", ({ target }) => target.matches("[type=range], [role=slider]") && target.blur());
}
