// Moving and assigning a card. Each asks first for what its command needs, and says what else it will change.

import { ask } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { textArea, textInput } from "../ui/fields.js";
import { actOnBoard, readBoard } from "./api.js";

export const profileInput = (name, label, more = {}) => textInput(name, label, { list: "profiles", ...more });

// `several` marks the commands that take a list of cards. `run` replaces the usual dialog.
export const MOVES = {
  promote: { label: "Make ready", run: promote },
  unblock: { label: "Unblock", several: true, asks: ["reason", "Note for the next worker (optional)"] },
  complete: { label: "Complete", several: true, asks: ["result", "Result (optional)"] },
  reclaim: { label: "Requeue", warns: "This stops the card's worker and queues the card again." },
  block: { label: "Block", asks: ["reason", "Reason (optional)"] },
  schedule: { label: "Park", asks: ["reason", "Reason (optional)"] },
  reopen: { label: "Reopen", asks: ["instruction", "What is left to do", { required: true }] },
  cancel: { label: "Cancel card", run: cancel },
  archive: { label: "Archive", several: true, warns: "This takes the card off the board." },
};

export function move(card, command) {
  const { label, several, asks, warns, run } = MOVES[command];
  if (run) return run(card);
  const stops = card.status === "running" && "This stops the card's worker.";
  const send = (values) => actOnBoard(command, { ...values, [several ? "cards" : "card"]: card.id });
  return ask({
    title: label,
    note: warns || stops || card.title,
    verb: label,
    fields: asks && textArea(...asks),
    send,
  });
}

async function promote(card) {
  const { waits_for: parents } = await readBoard("card", { card: card.id });
  if (!parents.length) return actOnBoard("promote", { card: card.id });
  return ask({
    title: "Start anyway",
    note: `It waits for ${parents.join(", ")}. It will start without their results.`,
    verb: "Start anyway",
    send: () => actOnBoard("promote", { card: card.id, force: true }),
  });
}

async function cancel(card) {
  const cards = await readBoard("cancel", { card: card.id, dry_run: true });
  const named = cards.map((each) => h("li", { dir: "auto" }, h("code", {}, each.id), " ", each.title));
  return ask({
    title: "Cancel card",
    note: cards.length > 1 ? `This archives ${cards.length} cards, and stops their workers:` : "This archives:",
    verb: cards.length > 1 ? `Cancel ${cards.length} cards` : "Cancel card",
    danger: true,
    fields: h("ul", {}, named),
    send: () => actOnBoard("cancel", { card: card.id }),
  });
}

export function assign(card) {
  let knowsItRuns = card.status === "running";
  async function send({ profile = "none" }) {
    try {
      await actOnBoard("reassign", { card: card.id, profile, reclaim: knowsItRuns });
    } catch (error) {
      knowsItRuns = (await readBoard("card", { card: card.id })).task.status === "running"; // the error says so
      throw error;
    }
  }
  return ask({
    title: "Assign",
    note: knowsItRuns ? "This stops the card's worker." : card.title,
    verb: "Assign",
    fields: profileInput("profile", "Assignee", { value: card.assignee, placeholder: "Nobody" }),
    send,
  });
}
