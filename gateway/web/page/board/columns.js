// The board's columns, each a page of cards at a time.

import { refresh, refreshAndFocus } from "../shell/live.js";
import { fill, h, keepingFocus } from "../ui/dom.js";
import { compact, count, titled } from "../ui/format.js";
import { empty } from "../ui/lists.js";
import { cardLink } from "./card-link.js";
import { dropTarget, isDragging } from "./drag.js";

const PAGE_SIZE = 40;
const EMPTY = {
  triage: "Rough ideas, to be planned",
  waiting: "Cards that wait for others",
  ready: "Cards that a worker can take",
  running: "Work in progress",
  blocked: "Nothing needs you",
  done: "Finished work",
};

export const jumpBar = h("div", { id: "jump", class: "tabs", role: "group", "aria-label": "Go to a column" });
export const columns = h("div", { id: "columns", onkeydown: moveFocus });

const sections = new Map();
let skipped = {}; // the number of cards before each column's page
let pagedQuery;

/** The arguments that ask for each column's page. Another `query` starts from the first pages again. */
export function pageOf(query) {
  if (query !== pagedQuery) [skipped, pagedQuery] = [{}, query];
  return { most: PAGE_SIZE, skip: [...sections.keys()].map((name) => skipped[name] ?? 0) };
}

export function drawColumns(found, search) {
  fill(jumpBar, found.map(jumpButton));
  if (!isDragging()) keepingFocus(columns, () => found.forEach((column) => drawColumn(column, search)));
}

function sectionOf(name) {
  if (!sections.has(name)) {
    const attributes = { class: "column", "data-status": name, "aria-label": titled(name), ...dropTarget(name) };
    sections.set(name, columns.appendChild(h("section", attributes, h("h2"), h("div"))));
  }
  return sections.get(name);
}

/** A button that scrolls to a column, because a phone shows only one at a time. */
function jumpButton({ name, count: total }) {
  const onclick = () => sectionOf(name).scrollIntoView({ inline: "start", block: "nearest" });
  return h("button", { "data-status": name, "data-key": name, onclick }, h("b", {}, compact(total)), titled(name));
}

async function turnPage(name, skip) {
  skipped[name] = skip;
  const list = sectionOf(name).lastChild;
  await refreshAndFocus(() => list.querySelector(".card-link")?.focus());
  list.scrollTop = 0;
}

function drawColumn({ name, count: total, exact, cards }, search) {
  const [heading, list] = sectionOf(name).children;
  const before = skipped[name] ?? 0;
  if (before && !cards.length) {
    skipped[name] = 0; // the column has shrunk
    refresh();
  }
  const after = total - before - cards.length;
  const atLeast = exact ? "" : "+";
  const pager = (label, pages) =>
    h("button", { class: "more", onclick: () => turnPage(name, skipped[name] + pages * PAGE_SIZE) }, label);
  skipped[name] ??= 0;
  fill(heading, h("span", {}, titled(name)), h("small", {}, count(total) + atLeast));
  fill(
    list,
    before && pager(`${count(before)} before`, -1),
    cards.map(cardLink),
    !total && empty(search ? "No match" : EMPTY[name]),
    after > 0 && pager(`${count(after)}${atLeast} more`, 1),
  );
}

/** Moves the focus between cards with the arrow keys. */
function moveFocus(event) {
  const [across, down] =
    { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key] ?? [];
  if (across === undefined || event.altKey || !event.target.matches(".card-link")) return;
  const grid = [...sections.values()]
    .map((each) => [...each.querySelectorAll(".card-link")])
    .filter((each) => each.length);
  const at = grid.findIndex((links) => links.includes(event.target));
  const links = grid[at + across] ?? [];
  links[Math.min(grid[at].indexOf(event.target) + down, links.length - 1)]?.focus();
  event.preventDefault();
}
