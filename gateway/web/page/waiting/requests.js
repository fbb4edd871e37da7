// An approval request or a question, with the words and the buttons that its chat was shown.

import { act } from "../shell/actions.js";
import { linkTo } from "../shell/route.js";
import { ask } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { textArea } from "../ui/fields.js";
import { badge, clock, person } from "../ui/format.js";
import { button, BUTTON_KINDS, item } from "../ui/lists.js";

const ELEMENTS = { bold: ["b"], italic: ["i"], code: ["code"], block: ["code", { class: "block" }] };

export const cardHref = (card) => linkTo({ view: "board", board: card.board, card: card.id });

/** Turns a text and its nested marks, whose offsets count code points, into elements. Links stay plain text. */
function styledText(letters, marks, from = 0, to = letters.length) {
  const nodes = [];
  let at = from;
  const addText = (end) => nodes.push(letters.slice(at, end).join(""));
  while (marks.length && marks[0].start < to) {
    const { start, end, style } = marks.shift();
    const [tag, attributes = {}] = ELEMENTS[style] ?? ["span"];
    addText(start);
    nodes.push(h(tag, attributes, styledText(letters, marks, start, end)));
    at = style === "block" && letters[end] === "\n" ? end + 1 : end; // a block ends its own line
  }
  addText(to);
  return nodes;
}

const answerInWords = (request, shown) =>
  ask({
    title: "Answer",
    verb: "Answer",
    fields: [shown(), textArea("text", "Your answer", { required: true })],
    send: ({ text }) => act("answer", { question: request.id, text }),
  });

export function requestItem(request, { withCard = true } = {}) {
  const { id, kind, asker, card, expires_at } = request;
  const shown = () => h("p", { class: "paragraph", dir: "auto" }, styledText([...request.text], [...request.marks]));
  const presses = request.buttons.map(({ label, action, tone }) =>
    button(action, label, () => act("press", { action }), BUTTON_KINDS[tone]),
  );
  const row = item({
    title: person(asker.name),
    state:
      kind === "question"
        ? badge("ready", "Question")
        : badge("running", presses.length ? "Approval" : "Waits for an admin"),
    facts: [
      withCard && card && h("a", { href: cardHref(card), dir: "auto" }, card.title),
      h("code", {}, asker.id),
      expires_at && ["expires at ", clock(expires_at)],
    ],
    body: shown(),
    buttons: [presses, kind === "question" && button(id, "Write an answer", () => answerInWords(request, shown))],
  });
  row.classList.add("request");
  return row;
}
