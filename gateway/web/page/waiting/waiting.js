// Everything that waits for a person, with the buttons to deal with it.

import { act } from "../shell/actions.js";
import { readReply } from "../shell/api.js";
import { showCount } from "../shell/navigation.js";
import { ask } from "../ui/dialog.js";
import { byId, fill, h } from "../ui/dom.js";
import { textArea } from "../ui/fields.js";
import { ago, badge, clock, count } from "../ui/format.js";
import { button, empty, item, pageHeader, paragraph, section } from "../ui/lists.js";
import { cardHref, requestItem } from "./requests.js";

export const followsBoard = true;
export const pollSeconds = () => 2;
export const mount = (main) => main.classList.add("page");

export async function draw() {
  const { result: waiting, warnings } = await readReply("waiting");
  const sections = [
    ["Approvals and questions", waiting.requests.map((each) => requestItem(each))],
    ["People who ask for access", waiting.pairing.map(stranger)],
    ["Cards", waiting.cards.map(blockedCard)],
    ["Undelivered messages", waiting.undelivered.map(undelivered)],
  ];
  const unlisted = waiting.count - sections.reduce((sum, [, rows]) => sum + rows.length, 0);
  showCount("waiting", waiting.count);
  fill(
    byId("waiting"),
    pageHeader("Needs you"),
    warnings.map((each) => paragraph(`The boards' requests and cards are missing here. ${each}`, "reason")),
    sections.map(([title, rows]) => rows.length && section(title, rows)),
    !waiting.count && !warnings.length && empty("Nothing is waiting for you."),
    unlisted && empty(`${count(unlisted)} more will appear as you deal with these.`),
  );
}

function stranger({ platform, user, name, code, expires_at }) {
  return item({
    title: name || user,
    // Anyone can choose any name, so the id and the code are shown too.
    facts: [h("code", {}, `${platform}:${user}`), ["code ", h("code", {}, code)], ["expires at ", clock(expires_at)]],
    buttons: [
      button(`admit ${code}`, "Admit", () => act("pairing approve", { platform, code }), "primary"),
      button(`deny ${code}`, "Deny", () => act("pairing deny", { platform, user }), "danger"),
    ],
  });
}

function blockedCard(card) {
  const { id, board, status } = card;
  const answer = () =>
    ask({
      title: "Answer",
      note: card.reason ?? card.title,
      verb: "Answer and resume",
      fields: textArea("text", "Your answer", { required: true }),
      send: ({ text }) => act("kanban answer", { card: id, board, text }),
    });
  const unblock = () => act("kanban unblock", { cards: id, board });
  return item({
    title: h("a", { href: cardHref(card) }, card.title),
    state: badge(status, card.gave_up ? "Gave up" : undefined),
    facts: [h("code", {}, id), card.assignee, board !== "default" && `board ${board}`, ago(card.since)],
    body: paragraph(card.reason),
    buttons: [
      button(`answer ${id}`, "Answer", answer),
      status === "blocked" && button(`unblock ${id}`, card.gave_up ? "Retry" : "Unblock", unblock),
    ],
  });
}

function undelivered({ id, to, failure, problem }) {
  const discard = () =>
    ask({
      title: "Discard the message",
      note: `${to} will never get it.`,
      verb: "Discard",
      danger: true,
      send: () => act("resend", { number: id, discard: true }),
    });
  return item({
    title: `Message ${id} to ${to}`,
    state: failure ? badge("blocked", "Failed") : badge("running", "Still being tried"),
    body: paragraph(failure ?? problem),
    buttons: failure && [
      button(`resend ${id}`, "Send again", () => act("resend", { number: id })),
      button(`discard ${id}`, "Discard", discard, "danger"),
    ],
  });
}
