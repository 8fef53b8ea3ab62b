// The control panel: the status of the open photo, and the controls of its selected face.

import { getUrl } from "./api.js";
import { $, $$, clamp, renderFaceButtons, setText } from "./common.js";

const form = $("#edit-form");
const inputs = $$("input", form);

export class Panel {
  #photo;
  #faceIndex;
  #gesture = null; // Identifies the changes of one slider drag or one typed number, which are one undo step.
  #activeInput = null; // The input that is being dragged or typed in, whose value must not be replaced.

  constructor({ onSelect, onChange, onApplyToAll }) {
    this.onSelect = onSelect;
    form.onsubmit = (event) => event.preventDefault();
    form.oninput = ({ target }) => {
      const isCheckbox = target.type === "checkbox";
      if (target !== this.#activeInput) this.#gesture = crypto.randomUUID();
      this.#activeInput = target;
      if (!isCheckbox && Number.isNaN(target.valueAsNumber)) return; // Incomplete numeric input.
      const value = isCheckbox ? target.checked : clamp(target.valueAsNumber, +target.min, +target.max);
      onChange({ type: "face", faceIndex: this.#faceIndex, values: { [target.name]: value }, gesture: this.#gesture });
    };
    for (const type of ["change", "focusout"]) {
      form.addEventListener(type, () => {
        this.#activeInput = null;
        this.#updateInputs();
      });
    }
    for (const button of $$("[data-apply]", form)) {
      const name = button.dataset.apply;
      button.onclick = () => onApplyToAll(name, this.#photo.getFaceEdit(this.#faceIndex)[name]);
    }
  }

  showPhoto(photo, faceIndex) {
    if (photo !== this.#photo || faceIndex !== this.#faceIndex) this.#activeInput = null;
    this.#photo = photo;
    this.#faceIndex = faceIndex;
    const { state, detail } = photo;
    const faces = detail?.faces ?? [];
    const face = faces[faceIndex];
    setText($("#name"), state.name);
    $("#faces").hidden = faces.length < 2;
    renderFaceButtons($("#faces"), faces, faceIndex, this.onSelect);
    $("#status").classList.toggle("changed", Boolean(face?.changed));
    $("#status").classList.toggle("error", Boolean(photo.error));
    setText($("#status-text"), (face ?? detail)?.status ?? (photo.error ? "Cannot be opened" : "Opening…"));
    setText($("#hint"), (face ?? detail)?.hint ?? photo.error);
    setText($("#warnings"), state.warnings.join(" "));
    setText($("#result-path"), describeResult(photo));
    $("#reviewed").checked = state.reviewed;
    $("#undo").disabled = !detail?.canUndo;
    $("#redo").disabled = !detail?.canRedo;
    $("#reset").disabled = !detail?.isEdited;
    form.hidden = !face;
    $("#light").hidden = !face;
    if (!face) return;
    this.#updateInputs();
    const lightUrl = getUrl(`${photo.path}/faces/${faceIndex}/light?rectangle=${face.rectangle}`);
    if ($("#light img").getAttribute("src") !== lightUrl) $("#light img").src = lightUrl;
  }

  #updateInputs() {
    if (!this.#photo.detail?.faces[this.#faceIndex]) return;
    const edit = this.#photo.getFaceEdit(this.#faceIndex);
    for (const input of inputs.filter((input) => input !== this.#activeInput)) {
      const property = input.type === "checkbox" ? "checked" : "value";
      if (`${input[property]}` !== `${edit[input.name]}`) input[property] = edit[input.name];
    }
    $("fieldset", form).disabled = !edit.enabled;
  }
}

function describeResult(photo) {
  if (photo.state.error) return `Not written: ${photo.state.error}`;
  const isPending = photo.state.pending || photo.hasUnsavedChanges || photo.detail?.revision > photo.state.revision;
  return `${isPending ? "Writing" : "Written to"} ${photo.state.resultPath}`;
}
