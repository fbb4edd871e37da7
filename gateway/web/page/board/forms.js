// The dialogs that ask for a command's arguments, and the moves that a card can make.

import { kanban } from "../shell/api.js";
import { ask, row, textArea, textInput, warn } from "../ui/dialog.js";
import { h } from "../ui/dom.js";

const profile = (name, label, more = {}) => textInput(name, label, { list: "profiles", ...more });

export function newCard() {
  const idempotency_key = crypto.randomUUID(); // retrying after a lost response creates no second card
  ask({
    title: "New card",
    verb: "Create",
    fields: [
      textInput("title", "Title", { required: true }),
      textArea("body", "Details"),
      row(profile("assignee", "Assignee"), textInput("priority", "Priority", { type: "number", placeholder: "0" })),
      textInput("parent", "Waits for", { placeholder: "Card ids" }),
      h("label", { class: "check" }, h("input", { type: "checkbox", name: "triage" }), "A rough idea: plan it first"),
    ],
    send: (values) => kanban("create", { ...values, parent: values.parent?.match(/[^\s,]+/g), idempotency_key }),
  });
}

export function newSwarm() {
  const idempotency_key = crypto.randomUUID();
  ask({
    title: "New swarm",
    note: "Workers run side by side. A verifier checks their work, then a synthesizer writes the result.",
    verb: "Start",
    fields: [
      textInput("goal", "Goal", { required: true }),
      textArea("worker", "Workers, one a line", { required: true, placeholder: "profile: its part of the work" }),
      row(
        profile("verifier", "Verifier", { required: true }),
        profile("synthesizer", "Synthesizer", { required: true }),
      ),
    ],
    send: (values) => kanban("swarm", { ...values, worker: values.worker.match(/\S.*/g), idempotency_key }),
  });
}

export const assign = (card) =>
  ask({
    title: "Assign",
    note: card.status === "running" ? "This stops the card's worker." : card.title,
    verb: "Assign",
    fields: [profile("profile", "Assignee", { value: card.assignee, placeholder: "Nobody" })],
    send: ({ profile = "none" }) => kanban("reassign", { card: card.id, profile, reclaim: card.status === "running" }),
  });

// `several` marks the commands that take a list of cards. A move with no `asks` or `warns` runs without a dialog.
export const MOVES = {
  promote: { label: "Make ready" },
  unblock: { label: "Unblock", several: true, asks: ["reason", "Answer for the next worker (optional)"] },
  complete: { label: "Complete", several: true, asks: ["result", "Result (optional)"] },
  reclaim: { label: "Requeue", warns: "This stops the card's worker and queues the card again." },
  block: { label: "Block", asks: ["reason", "Reason (optional)"] },
  schedule: { label: "Park", asks: ["reason", "Reason (optional)"] },
  cancel: { label: "Cancel card", warns: "This archives the card and every unfinished card that waits for it." },
  archive: { label: "Archive", several: true, warns: "This takes the card off the board." },
};

const FORCED_PROMOTE = {
  label: "Start anyway",
  force: true,
  warns: "It will not wait for the cards before it to finish.",
};

export async function move(card, command) {
  const { label, several, asks, warns, force } =
    command === "promote" && card.status === "todo" ? FORCED_PROMOTE : MOVES[command];
  const send = (values) => kanban(command, { ...values, force, [several ? "cards" : "card"]: card.id });
  if (!asks && !warns) return warn(await send({}));
  return ask({ title: label, note: warns ?? card.title, verb: label, fields: asks && [textArea(...asks)], send });
}
