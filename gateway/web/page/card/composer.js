// The text box under a card. For a card that waits for a person, its text is the answer, and the work continues.

import { actOnBoard } from "../board/api.js";
import { h } from "../ui/dom.js";
import { guardUnsaved } from "../ui/unsaved.js";

const drafts = new Map(); // unsent text, by card
let shown;

const text = h("textarea", { rows: 1, required: true, oninput: () => drafts.set(shown, text.value) });
const commentButton = h("button", { value: "comment" }, "Comment");
const answerButton = h("button", { value: "answer", class: "primary" }, "Answer and resume");

guardUnsaved(() => [...drafts.values()].some((draft) => draft.trim()));

export function composer(afterSending) {
  async function onsubmit(event) {
    event.preventDefault();
    if (text.readOnly) return;
    const card = shown;
    text.readOnly = true;
    await actOnBoard(event.submitter.value, { card, text: text.value }).finally(() => (text.readOnly = false));
    drafts.delete(card);
    text.value = drafts.get(shown) ?? "";
    afterSending();
  }
  function onkeydown(event) {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    form.requestSubmit(answerButton.hidden ? commentButton : answerButton);
  }
  const form = h("form", { id: "comment", onsubmit, onkeydown }, text, commentButton, answerButton);
  return form;
}

export function drawComposer(card) {
  if (shown !== card.id) text.value = drafts.get(card.id) ?? "";
  shown = card.id;
  const takesAnswer = card.awaits_answer && Object.keys(card.moves).length > 0;
  answerButton.hidden = !takesAnswer;
  text.ariaLabel = takesAnswer ? "Answer" : "Comment";
  text.placeholder = takesAnswer ? "Answer, and the work continues" : "Add a comment";
}
