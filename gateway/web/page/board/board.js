// The board's columns. A card is moved by dragging it, or with the buttons in its panel.

import { drawCard, setUpCard } from "../card/card.js";
import { kanban, pinBoard } from "../shell/api.js";
import { byId, fill, h, keepingFocus } from "../ui/dom.js";
import { ago, compact, count, person, titled } from "../ui/format.js";
import { move, newCard, newSwarm } from "./forms.js";
import { go, linkTo } from "../shell/route.js";

const PAGE_SIZE = 40;
const MAX_CARDS = 480;
const EMPTY = {
  triage: "Rough ideas, to be planned",
  waiting: "Cards that wait for others",
  ready: "Cards that a worker can take",
  running: "Work in progress",
  blocked: "Nothing needs you",
  done: "Finished work",
};

let cardsPerColumn = PAGE_SIZE;
let dragged = null;
const sections = new Map();

export const followsBoard = true;

export function mount(main, { refresh }) {
  setUpCard(refresh);
  byId("boards").onchange = (event) => go({ board: event.target.value });
  byId("search").oninput = refresh;
  byId("new-card").onclick = newCard;
  byId("new-swarm").onclick = newSwarm;
  byId("columns").onkeydown = moveFocus;
  byId("columns").onclick = (event) => {
    if (!event.target.matches(".more")) return;
    cardsPerColumn += PAGE_SIZE;
    refresh();
  };
  document.addEventListener("dragend", () => {
    drag(null);
    refresh();
  });
  document.addEventListener("keydown", (event) => {
    const isBusy =
      document.querySelector("dialog[open]") || event.target.matches("input, select") || byId("board").hidden;
    const act = { n: newCard, "/": () => byId("search").focus() }[event.key];
    if (isBusy || !act || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    act();
  });
}

export const leave = () => byId("card").close();

export async function draw() {
  await drawColumns();
  await drawCard();
}

async function drawColumns() {
  const search = byId("search").value;
  const { result } = await kanban("columns", { search, most: cardsPerColumn });
  pinBoard(result.board);
  const options = (names) => Object.entries(names).map(([value, label]) => h("option", { value }, label));
  fill(byId("boards"), options(result.boards));
  byId("boards").value = result.board;
  fill(byId("profiles"), options(result.profiles));
  byId("idle").hidden = result.dispatched;
  fill(byId("jump"), result.columns.map(jumpButton));
  if (dragged) return;
  keepingFocus(byId("columns"), () => result.columns.forEach((column) => drawColumn(column, search)));
}

/** A button that scrolls to a column, because a phone shows only one at a time. */
function jumpButton({ name, count: total }) {
  const onclick = () => sectionOf(name).scrollIntoView({ inline: "start", block: "nearest" });
  return h("button", { "data-status": name, "data-key": name, onclick }, h("b", {}, compact(total)), titled(name));
}

function drawColumn({ name, count: total, cards }, search) {
  const [heading, list] = sectionOf(name).children;
  const remaining = total - cards.length;
  const canShowMore = cardsPerColumn < MAX_CARDS;
  fill(heading, h("span", {}, titled(name)), h("small", {}, count(total)));
  fill(
    list,
    cards.map(cardLink),
    !total && h("p", { class: "empty" }, search ? "No match" : EMPTY[name]),
    remaining && canShowMore && h("button", { class: "more", "data-key": name }, `${count(remaining)} more`),
    remaining && !canShowMore && h("p", { class: "empty" }, `Search to find the other ${count(remaining)}`),
  );
}

const commandForDrop = (column) =>
  Object.keys(dragged?.moves ?? {}).find((command) => dragged.moves[command] === column);

function sectionOf(name) {
  if (!sections.has(name)) {
    const ondragover = (event) => commandForDrop(name) && event.preventDefault();
    const ondrop = (event) => {
      event.preventDefault();
      move(dragged, commandForDrop(name));
    };
    const attributes = { class: "column", "data-status": name, "aria-label": titled(name), ondragover, ondrop };
    sections.set(name, byId("columns").appendChild(h("section", attributes, h("h2"), h("div"))));
  }
  return sections.get(name);
}

function drag(card) {
  dragged = card;
  for (const [name, section] of sections) section.classList.toggle("target", Boolean(commandForDrop(name)));
}

function cardLink(card) {
  const chips = [
    card.priority &&
      h(
        "span",
        { class: "chip urgent", title: "Priority" },
        `${card.priority > 0 ? "↑" : "↓"} ${Math.abs(card.priority)}`,
      ),
    card.in_plan && h("span", { class: "chip", title: "A step of a swarm or plan" }, "step"),
    ["scheduled", "review"].includes(card.status) && h("span", { class: "chip" }, card.status),
    card.tenant && h("span", { class: "chip", title: "Tenant" }, card.tenant),
  ];
  const link = { href: linkTo({ card: card.id }), "data-key": card.id, "data-status": card.status };
  return h(
    "a",
    { class: "card-link", ...link, ondragstart: () => drag(card) },
    h("div", {}, h("code", {}, card.id), chips),
    h("h3", { dir: "auto" }, card.title),
    card.reason && h("p", { class: "reason", dir: "auto" }, card.reason),
    h("footer", {}, card.assignee ? person(card.assignee) : h("span", {}, "Unassigned"), ago(card.since, "")),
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
