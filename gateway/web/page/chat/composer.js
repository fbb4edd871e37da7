// The box in which a message is written, with its files and the Send and Stop buttons.

import { h, svg } from "../ui/dom.js";
import { toast } from "../ui/toast.js";
import { Completion } from "./completion.js";
import { formatSize } from "./files.js";

const CLIP = "M16 7v9a4 4 0 0 1-8 0V6a2.5 2.5 0 0 1 5 0v10a1 1 0 0 1-2 0V8";
const hasKeyboard = () => matchMedia("(hover: hover)").matches;

export class Composer {
  limits = { files: Infinity, bytes: Infinity }; // the server's
  #files = [];
  #draftName;

  constructor({ onSend, onStop }) {
    this.onSend = onSend;
    this.box = h("textarea", { rows: 1, "aria-label": "Message", placeholder: "Write a message, or / for commands" });
    this.completion = new Completion(this.box);
    this.box.addEventListener("keydown", (event) => this.#handleKey(event));
    this.box.addEventListener("input", () => this.#textChanged());
    this.box.addEventListener(
      "paste",
      ({ clipboardData }) => clipboardData.getData("text") || this.attach(clipboardData.files),
    );
    const picker = h("input", { type: "file", multiple: true, hidden: true });
    picker.onchange = () => {
      this.attach(picker.files);
      picker.value = "";
    };
    const clip = svg("svg", { viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: CLIP }));
    const attach = {
      type: "button",
      class: "quiet attach",
      "aria-label": "Attach files",
      onclick: () => picker.click(),
    };
    this.stop = h("button", { type: "button", hidden: true, onclick: () => (this.box.focus(), onStop()) }, "Stop");
    this.chips = h("div", { class: "chips" });
    const row = [h("button", attach, clip), picker, this.box, this.stop, h("button", { class: "primary" }, "Send")];
    const parts = [this.completion.element, this.chips, h("div", { class: "compose-row" }, row)];
    this.element = h("form", { class: "composer", onsubmit: (event) => this.#submit(event) }, parts);
  }

  /** Shows the draft that is kept under this name. A reload, or a visit to another session, does not lose it. */
  openDraft(name) {
    if (name === this.#draftName) return;
    this.#draftName = name;
    this.box.value = sessionStorage.getItem(name) ?? "";
    this.#textChanged();
  }

  focus() {
    if (hasKeyboard()) this.box.focus(); // on a phone, the keyboard would cover the chat
  }

  /** Puts text and files into the box, before whatever is there. */
  insert(text, files = []) {
    this.box.value = [text, this.box.value].filter(Boolean).join("\n");
    this.#setFiles([...files, ...this.#files]);
    this.#textChanged();
    this.box.focus();
  }

  attach(added) {
    const files = [...this.#files, ...added];
    if (files.length <= this.limits.files && files.reduce((sum, file) => sum + file.size, 0) <= this.limits.bytes) {
      this.#setFiles(files);
    } else {
      toast(`A message can have ${this.limits.files} files, of ${this.limits.bytes / 2 ** 20} MB in all.`);
    }
  }

  #setFiles(files) {
    this.#files = files;
    const chip = (file) => {
      const onclick = () => (this.#setFiles(files.filter((other) => other !== file)), this.box.focus());
      const parts = [h("span", {}, file.name), h("small", {}, formatSize(file.size), " ✕")];
      return h("button", { type: "button", class: "chat-file", "aria-label": `Remove ${file.name}`, onclick }, parts);
    };
    this.chips.replaceChildren(...files.map(chip));
  }

  #textChanged() {
    this.box.style.height = "auto";
    if (this.box.value) this.box.style.height = `${this.box.scrollHeight}px`;
    if (this.box.value) sessionStorage.setItem(this.#draftName, this.box.value);
    else sessionStorage.removeItem(this.#draftName);
  }

  #handleKey(event) {
    if (event.isComposing) return; // Enter confirms a word in an input method
    if (this.completion.handleKey(event)) event.preventDefault();
    else if (event.key === "Enter" && !event.shiftKey && hasKeyboard()) this.#submit(event);
    else if (event.key === "Escape" && !this.stop.hidden) this.stop.click();
  }

  #submit(event) {
    event.preventDefault();
    const [text, files] = [this.box.value.trim(), this.#files];
    if (!text && !files.length) return;
    this.box.value = "";
    this.#setFiles([]);
    this.#textChanged();
    this.completion.update();
    this.onSend(text, files);
  }
}
