// File selection, and drag and drop of files and directories.

import { $, $$ } from "./common.js";
import { runAction, showError } from "./messages.js";

// Installs the handlers. `onFiles` receives the files of each selection or drop.
export function initializeFileInput(onFiles) {
  const fileInput = $("#files");
  for (const button of $$(".add")) button.onclick = () => fileInput.click();
  fileInput.onchange = () => {
    onFiles([...fileInput.files]);
    fileInput.value = ""; // Allows the same file to be selected again.
  };
  $("#example").onclick = () => runAction(async () => onFiles([await fetchExampleFile()]));

  const showDropTarget = (isVisible) => document.body.classList.toggle("dropping", isVisible);
  window.ondragstart = (event) => event.preventDefault(); // Prevents the UI's images from being dropped as uploads.
  window.ondragleave = () => showDropTarget(false);
  window.ondragover = (event) => {
    event.preventDefault();
    showDropTarget(true);
  };
  window.ondrop = async (event) => {
    event.preventDefault();
    showDropTarget(false);
    const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
    onFiles((await Promise.all(items.map(getDroppedFiles))).flat());
  };
}

async function fetchExampleFile() {
  const response = await fetch("example.png");
  return new File([await response.blob()], "example.png");
}

function getDroppedFiles(item) {
  const entry = item.webkitGetAsEntry();
  return entry?.isDirectory ? listFiles(entry) : [item.getAsFile()];
}

// Returns the files under a FileSystemEntry, recursively, sorted by name and excluding hidden files.
async function listFiles(entry) {
  try {
    if (entry.isFile) return [await new Promise((resolve, reject) => entry.file(resolve, reject))];
    const reader = entry.createReader();
    const readBatch = () => new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    const entries = [];
    for (let batch = await readBatch(); batch.length; batch = await readBatch()) {
      entries.push(...batch.filter(({ name }) => !name.startsWith(".")));
    }
    entries.sort((a, b) => a.name.localeCompare(b.name, undefined, { numeric: true }));
    return (await Promise.all(entries.map(listFiles))).flat();
  } catch (error) {
    showError("action", error, entry.name);
    return [];
  }
}
