// The panel that shows one card.

import { attachment, kanban } from "../shell/api.js";
import { byId, choices, fill, h } from "../ui/dom.js";
import { ago, badge, compact, duration, person, titled } from "../ui/format.js";
import { assign, move, MOVES } from "../board/forms.js";
import { graph } from "./graph.js";
import { go, route } from "../shell/route.js";

const LOG_BYTES = 64 * 1024;
const SHOWN_PAYLOAD_KEYS = ["summary", "reason", "error", "note", "filename", "parent"];

const panel = byId("card");
const drafts = new Map(); // unsent comments, by card
let shown;
let tab = "history";
let refresh;

export function setUpCard(redraw) {
  refresh = redraw;
  const form = byId("comment");
  const { text } = form.elements;
  panel.onclose = () => {
    if (route().card) go({ card: null });
    document.querySelector(`.card-link[data-key="${CSS.escape(shown)}"]`)?.focus();
  };
  panel.onmousedown = (event) => event.target === panel && panel.close();
  text.oninput = () => drafts.set(shown, text.value);
  text.onkeydown = (event) =>
    event.key === "Enter" && (event.ctrlKey || event.metaKey) ? form.requestSubmit() : undefined;
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (text.readOnly) return;
    const card = shown;
    text.readOnly = true;
    await kanban("comment", { card, text: text.value }).finally(() => (text.readOnly = false));
    drafts.delete(card);
    text.value = drafts.get(shown) ?? "";
    choose("history");
  };
}

function choose(name) {
  tab = name;
  refresh();
}

export async function drawCard() {
  const id = route().card;
  if (!id) return panel.close();
  const { result: detail } = await kanban("card", { card: id }).catch((error) => {
    if (!panel.open) go({ card: null });
    throw error;
  });
  const [card, tabContent] = [detail.task, await TABS[tab](detail)];
  if (route().card !== id) return;
  if (shown !== card.id) {
    shown = card.id;
    byId("comment").elements.text.value = drafts.get(shown) ?? "";
    // Clear the panel, because a reused button would act on the previous card.
    for (const part of byId("card-scroll").children) part.replaceChildren();
  }
  const counted = (name, items) => (items.length ? `${name} ${items.length}` : name);
  const tabs = {
    history: "History",
    runs: counted("Runs", detail.runs),
    log: "Log",
    files: counted("Files", detail.files),
  };
  fill(byId("card-head"), head(card));
  fill(byId("card-about"), about(detail));
  fill(
    byId("card-graph"),
    detail.graph.links.length && graph(detail.graph, card.id),
    !detail.graph.whole && empty("The graph has more cards than these."),
  );
  fill(byId("card-tabs"), choices(tabs, tab, choose));
  fill(byId("card-tab"), tabContent);
  if (!panel.open) panel.showModal();
  if (document.activeElement === document.body) byId("card-title").focus();
}

function head(card) {
  const close = h(
    "button",
    { class: "close", "aria-label": "Close", "data-key": "close", onclick: () => panel.close() },
    "×",
  );
  const button = (key, label, onclick) => h("button", { "data-key": key, "data-status": card.status, onclick }, label);
  return [
    h("div", { class: "line" }, badge(card.status), h("code", {}, card.id), close),
    h("h2", { id: "card-title", dir: "auto", tabindex: -1, autofocus: true }, card.title),
    h(
      "div",
      { class: "moves", "data-assignee": card.assignee },
      Object.keys(card.moves).map((command) => button(command, MOVES[command].label, () => move(card, command))),
      !["done", "archived"].includes(card.status) && button("assign", "Assign", () => assign(card)),
    ),
  ];
}

const paragraph = (text, kind = "") => text && h("p", { class: `paragraph ${kind}`, dir: "auto" }, text);
const empty = (text) => h("p", { class: "empty" }, text);

function about({ task: card, latest_summary }) {
  const facts = {
    Assignee: card.assignee ? person(card.assignee) : "Nobody",
    Created: [ago(card.created_at), card.created_by && ` by ${card.created_by}`],
    Priority: card.priority && String(card.priority),
    Tenant: card.tenant,
    Skills: card.skills.join(", "),
    Workspace:
      card.workspace_kind !== "scratch" && [card.workspace_path, card.branch_name].filter(Boolean).join(" on "),
  };
  return [
    h(
      "dl",
      {},
      Object.entries(facts).map(([name, fact]) => fact && h("div", {}, h("dt", {}, name), h("dd", {}, fact))),
    ),
    paragraph(card.reason, "reason"),
    paragraph(card.body),
    paragraph(card.result || (card.status === "done" && latest_summary), "result"),
  ];
}

const entry = (title, at, ...rest) => h("article", { class: "entry" }, h("header", {}, title, ago(at)), rest);

function timeline({ comments, events }) {
  const comment = (each) => entry(person(each.author), each.created_at, paragraph(each.body, "comment"));
  const event = ({ kind, payload, created_at }) => {
    const title = h("span", {}, titled(kind), payload?.assignee && ` → ${payload.assignee}`);
    return entry(
      title,
      created_at,
      paragraph(
        SHOWN_PAYLOAD_KEYS.map((key) => payload?.[key])
          .filter(Boolean)
          .join(" · "),
      ),
    );
  };
  // Times are whole seconds, so comments are ordered by their `commented` events. Old events may have been deleted.
  const unplaced = [...comments];
  const entries = events
    .toReversed()
    .map((each) => (each.kind === "commented" && unplaced.length ? comment(unplaced.pop()) : event(each)));
  return [...entries, ...unplaced.reverse().map(comment)];
}

function runs(detail) {
  const run = (each) => {
    const took = each.ended_at && `took ${duration(each.ended_at - each.started_at)}`;
    const title = h("span", {}, badge(each.status), [` #${each.id}`, each.profile, took].filter(Boolean).join(" · "));
    const metadata = each.metadata && h("pre", {}, JSON.stringify(each.metadata, null, 2));
    return entry(title, each.started_at, paragraph(each.summary), paragraph(each.error, "reason"), metadata);
  };
  return detail.runs.length ? detail.runs.toReversed().map(run) : empty("No worker has taken this card.");
}

const log = ({ task }) =>
  kanban("log", { card: task.id, tail: LOG_BYTES }).then(
    ({ result }) => h("pre", {}, result.log),
    (error) => empty(error.message),
  );

function files(detail) {
  async function save(file) {
    const href = URL.createObjectURL(await attachment(file));
    h("a", { href, download: file.filename }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }
  const row = (file) => {
    const button = h("button", { class: "file", "data-key": file.id, onclick: () => save(file) }, file.filename);
    return entry(h("span", {}, button, ` ${compact(file.size)} bytes`), file.created_at);
  };
  return detail.files.length ? detail.files.map(row) : empty("No files.");
}

const TABS = { history: timeline, runs, log, files };
