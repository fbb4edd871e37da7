// A form in a dialog. What was typed stays until it has been sent, or until the person agrees to discard it.

import { h } from "./dom.js";
import { guardUnsaved } from "./unsaved.js";

const valuesOf = (form) => Object.fromEntries([...new FormData(form)].filter(([, value]) => value));

/**
 * Shows the form, and gives its filled fields to `send`. An error from `send` is shown in the form.
 * Resolves when the dialog closes: to what `send` returned, or to undefined if nothing was sent.
 */
export function ask({ title, note, verb, fields = [], send, escapable = true, danger = false }) {
  const errorText = h("p", { class: "error-text", role: "alert" });
  const submit = h("button", { class: danger ? "primary danger" : "primary" }, verb);
  const plain = (label, onclick) => h("button", { type: "button", onclick }, label);
  const keep = plain("Keep editing", () => askToDiscard(false));
  const buttons = h("footer", {}, escapable && plain("Back", leave), submit);
  const question = h("footer", { hidden: true }, h("p", {}, "Discard what you typed?"), keep, plain("Discard", finish));
  const form = h(
    "form",
    { onsubmit },
    h("h2", {}, title),
    note && h("p", {}, note),
    fields,
    errorText,
    buttons,
    question,
  );
  const dialog = h("dialog", { class: "ask", "aria-label": title, onkeydown, onclose }, form);

  const { promise, resolve } = Promise.withResolvers();
  const initial = JSON.stringify(valuesOf(form));
  const isEdited = () => escapable && JSON.stringify(valuesOf(form)) !== initial;
  const stopGuarding = guardUnsaved(isEdited);
  let result;

  async function onsubmit(event) {
    event.preventDefault();
    if (submit.ariaBusy) return;
    submit.ariaBusy = "true";
    try {
      result = await send(valuesOf(form));
      finish();
    } catch (error) {
      if (!dialog.isConnected) throw error; // it was closed meanwhile, so the page shows the error
      errorText.textContent = error.message;
    }
    submit.ariaBusy = null;
  }

  function askToDiscard(asking) {
    [buttons.hidden, question.hidden] = [asking, !asking];
    (asking ? keep : form.elements[0]).focus();
  }

  function leave() {
    if (isEdited()) askToDiscard(question.hidden);
    else if (escapable) finish();
  }

  function onkeydown(event) {
    if (event.key !== "Escape") return;
    event.preventDefault();
    leave();
  }

  /** The browser closed the dialog, as a phone's Back button does. */
  function onclose() {
    if (!dialog.isConnected) return;
    dialog.showModal();
    leave();
  }

  function finish() {
    stopGuarding();
    dialog.close();
    dialog.remove();
    resolve(result);
  }

  document.body.append(dialog);
  dialog.showModal();
  return promise;
}
