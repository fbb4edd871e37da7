// Forms in a dialog, and their fields.

import { h } from "./dom.js";
import { toast } from "./toast.js";

export const field = (label, control) => h("label", {}, h("span", {}, label), control);
export const textInput = (name, label, more = {}) => field(label, h("input", { name, autocomplete: "off", ...more }));
export const textArea = (name, label, more = {}) => field(label, h("textarea", { name, rows: 4, ...more }));
export const row = (...fields) => h("div", { class: "row" }, fields);

/** Shows a form, which keeps its input until `send` succeeds. Resolves when the dialog closes. */
export function ask({ title, note, verb, fields = [], send, escapable = true }) {
  const errorText = h("p", { class: "error-text", role: "alert" });
  const button = h("button", { class: "primary" }, verb);
  async function onsubmit(event) {
    event.preventDefault();
    button.disabled = true;
    try {
      warn(await send(Object.fromEntries([...new FormData(event.target)].filter(([, value]) => value))));
      dialog.close();
    } catch (error) {
      errorText.textContent = error.message;
      button.disabled = false;
    }
  }
  const back = escapable && h("button", { type: "button", onclick: () => dialog.close() }, "Back");
  const parts = [h("h2", {}, title), note && h("p", {}, note), fields, errorText, h("footer", {}, back, button)];
  const dialog = h("dialog", { class: "ask", "aria-label": title }, h("form", { onsubmit }, parts));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((closed) => dialog.addEventListener("close", () => closed(dialog.remove())));
}

export function warn({ warnings = [] } = {}) {
  if (warnings.length) toast(warnings.join("\n"));
}
