// Dragging a card to another column. Every column takes the drop, so that a refusal can be explained.

import { refresh } from "../shell/live.js";
import { titled } from "../ui/format.js";
import { toast } from "../ui/toast.js";
import { move } from "./moves.js";

let dragged = null;
let origin;

export const isDragging = () => dragged !== null;

const commandFor = (column) => Object.keys(dragged?.moves ?? {}).find((command) => dragged.moves[command] === column);

function markTargets() {
  for (const each of document.querySelectorAll(".column")) {
    each.classList.toggle("target", Boolean(commandFor(each.dataset.status)));
  }
}

export function startDrag(card) {
  dragged = card;
  markTargets();
}

function refusal(column) {
  const targets = [...new Set(Object.values(dragged.moves).filter(Boolean))].map(titled);
  if (!Object.keys(dragged.moves).length) return `Only an admin or the creator of ${dragged.id} can move it.`;
  if (dragged.steps) return "A swarm follows its steps. Move those, or open it to cancel it.";
  if (column === "running") return "Only a worker starts a card. One takes it from Ready once it has an assignee.";
  const others = new Intl.ListFormat("en", { type: "disjunction" }).format(targets);
  return `This card cannot go from ${titled(origin)} to ${titled(column)}. It can go to ${others}.`;
}

/** The event handlers of a column. */
export const dropTarget = (column) => ({
  ondragstart: () => (origin = column),
  ondragover: (event) => dragged && event.preventDefault(),
  ondrop(event) {
    event.preventDefault();
    if (column === origin) toast("A column is in order of priority, or for Done of time.");
    else if (commandFor(column)) move(dragged, commandFor(column));
    else toast(refusal(column));
  },
});

document.addEventListener("dragend", () => {
  dragged = null;
  markTargets();
  refresh();
});
