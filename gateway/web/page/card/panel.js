// The panel that shows one card.

import { readBoard } from "../board/api.js";
import { findCardLink } from "../board/card-link.js";
import { assign, move, MOVES } from "../board/moves.js";
import { read, SignedOut, Unreachable } from "../shell/api.js";
import { interrupt, refresh } from "../shell/live.js";
import { go, route } from "../shell/route.js";
import { choices, fill, h } from "../ui/dom.js";
import { badge } from "../ui/format.js";
import { empty } from "../ui/lists.js";
import { toast } from "../ui/toast.js";
import { requestItem } from "../waiting/requests.js";
import { about } from "./about.js";
import { composer, drawComposer } from "./composer.js";
import { graph } from "./graph.js";
import { history } from "./history.js";
import { files, log, runs } from "./tabs.js";

const TABS = { history, runs, log, files };

const parts = {
  head: h("header", { id: "card-head" }),
  requests: h("div", { id: "card-requests" }),
  graph: h("div", { id: "card-graph" }),
  about: h("div", { id: "card-about" }),
  tabs: h("div", { class: "tabs", role: "group", "aria-label": "Show" }),
  tab: h("div", { id: "card-tab" }),
};
const panel = h(
  "dialog",
  { id: "card", "aria-labelledby": "card-title" },
  h("div", { id: "card-scroll" }, Object.values(parts)),
  composer(() => choose("history")),
);
let shown;
let tab = "history";

export const isShowingLog = () => panel.open && tab === "log";

export const closeCard = () => panel.close();

export function mountCard() {
  document.body.append(panel);
  panel.onmousedown = (event) => event.target === panel && panel.close();
  panel.onclose = () => {
    if (route().card === shown && !panel.open) go({ card: null });
    findCardLink(shown)?.focus();
  };
}

function choose(name) {
  tab = name;
  refresh().then(interrupt); // the wait for the next update depends on the tab
}

export async function drawCard() {
  const id = route().card;
  if (!id) return panel.close();
  const detail = await readBoard("card", { card: id }).catch((error) => {
    if (panel.open || error instanceof Unreachable || error instanceof SignedOut) throw error;
    toast(error.message);
    go({ card: null });
  });
  if (!detail) return;
  const card = detail.task;
  const [tabContent, requests] = await Promise.all([TABS[tab](detail), requestsOf(card)]);
  if (route().card !== id) return;
  const isOpening = shown !== id || !panel.open;
  // Clear the panel for another card, because a reused button would act on the previous one.
  if (shown !== id) Object.values(parts).forEach((part) => part.replaceChildren());
  shown = id;
  fill(parts.head, head(card));
  fill(
    parts.requests,
    requests.map((each) => requestItem(each, { withCard: false })),
  );
  fill(
    parts.graph,
    detail.graph.links.length && graph(detail.graph, card.id),
    !detail.graph.whole && empty("The graph has more cards than these."),
  );
  fill(parts.about, about(detail));
  fill(parts.tabs, choices(tabLabels(detail), tab, choose));
  fill(parts.tab, tabContent);
  drawComposer(card);
  if (!panel.open) panel.showModal();
  if (document.activeElement === document.body) parts.head.querySelector("h2").focus();
  if (isOpening) centreGraph();
}

async function requestsOf(card) {
  const { requests = [] } = card.awaits_approval ? await read("waiting") : {};
  return requests.filter((each) => each.card?.id === card.id);
}

function tabLabels(detail) {
  const counted = (name, items) => (items.length ? `${name} ${items.length}` : name);
  return { history: "History", runs: counted("Runs", detail.runs), log: "Log", files: counted("Files", detail.files) };
}

function centreGraph() {
  const [frame, node] = [parts.graph, parts.graph.querySelector("[aria-current]")];
  if (!node) return;
  frame.scrollLeft = node.offsetLeft + (node.offsetWidth - frame.clientWidth) / 2;
  frame.scrollTop = node.offsetTop + (node.offsetHeight - frame.clientHeight) / 2;
}

function head(card) {
  const close = h("button", { class: "close", "aria-label": "Close", "data-key": "close", onclick: closeCard }, "×");
  const button = (key, label, onclick) => h("button", { "data-key": key, onclick }, label);
  const commands = Object.keys(card.moves);
  const isAssignable = commands.includes("cancel") && !card.steps;
  const state = card.awaits_approval ? badge("blocked", "Needs an approval") : badge(card.status);
  return [
    h("div", { class: "line" }, state, h("code", {}, card.id), close),
    h("h2", { id: "card-title", dir: "auto", tabindex: -1, autofocus: true }, card.title),
    h(
      "div",
      { class: "moves", "data-assignee": card.assignee, "data-status": card.status },
      commands.map((command) => button(command, MOVES[command].label, () => move(card, command))),
      isAssignable && button("assign", "Assign", () => assign(card)),
    ),
  ];
}
