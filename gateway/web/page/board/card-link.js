// A card as it appears in a column.

import { linkTo } from "../shell/route.js";
import { byId, h } from "../ui/dom.js";
import { ago, clock, person } from "../ui/format.js";
import { startDrag } from "./drag.js";

const chip = (text, kind = "", title = null) => h("span", { class: `chip ${kind}`, title }, text);

export const progress = ({ done, total }) => `${done} of ${total} steps done`;

export const findCardLink = (id) => byId("columns").querySelector(`[data-key="${CSS.escape(id)}"]`);

export function cardLink(card) {
  const chips = [
    card.priority && chip(`${card.priority > 0 ? "↑" : "↓"} ${Math.abs(card.priority)}`, "urgent", "Priority"),
    card.in_plan && chip("step", "", "A step of a swarm or plan"),
    ["scheduled", "review", "cancelled"].includes(card.status) && chip(card.status),
    card.tenant && chip(card.tenant, "", "Tenant"),
  ];
  const needs = card.awaits_approval
    ? "Needs an approval"
    : card.awaits_answer && card.status === "triage" && "Needs you";
  const link = { href: linkTo({ card: card.id }), "data-key": card.id, "data-status": card.status };
  return h(
    "a",
    { class: "card-link", ...link, ondragstart: () => startDrag(card) },
    h("div", {}, h("code", {}, card.id), chips),
    h("h3", { dir: "auto" }, card.title),
    needs && h("p", { class: "needs" }, needs),
    card.reason && !card.awaits_approval && h("p", { class: "reason", dir: "auto" }, card.reason),
    card.next_try_at && h("small", {}, "Next try at ", clock(card.next_try_at)),
    card.steps && h("small", {}, progress(card.steps)),
    h("footer", {}, card.assignee ? person(card.assignee) : h("span", {}, "Unassigned"), ago(card.since, "")),
  );
}
