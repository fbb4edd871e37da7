// The chat view. The URL names a thread, or a session from the list; with neither, it is a new chat.

import { go, linkTo, route } from "../shell/route.js";
import { h } from "../ui/dom.js";
import { newKey } from "../ui/keys.js";
import { toast } from "../ui/toast.js";
import { Composer } from "./composer.js";
import { openStream } from "./events.js";
import { firstRun } from "./first-run.js";
import { MessageList } from "./messages.js";
import { Outbox, press } from "./outbox.js";
import { SessionList } from "./sessions.js";

export const live = false;

const PAGE_SIZE = 100;
const RECONNECT_MILLISECONDS = 300;
const STARTERS = {
  "Ask what it can do": "What can you do for me?",
  "Give the board a card": "/kanban create Write a haiku about Mondays to haiku.txt --assignee default",
  "See the commands": "/help",
};

let me, refresh, list, composer, sessions, outbox, welcome, readOnly, pane, setup;
let view = {}; // the server's: `{thread, session, busy, earlier}`. `thread` is null if the session can only be read.
let stream = null; // `{address, close}`
let newThread = newKey(); // where the first message of a new chat goes
let count = PAGE_SIZE;
let hasModel = false;

export function mount(main, shell) {
  ({ me, refresh } = shell);
  list = new MessageList({ onPress: pressButton, onEarlier: showEarlier });
  composer = new Composer({ onSend: send, onStop: () => pressButton("/stop") });
  sessions = new SessionList(me.id);
  outbox = new Outbox(me.id, { onChange: showState, onRefused: takeBack });
  const starter = ([label, text]) => h("button", { onclick: () => composer.insert(text) }, label);
  welcome = h("div", { class: "welcome", hidden: true }, [
    h("img", { src: "icon.svg", alt: "", width: 44, height: 44 }),
    h("h2", {}, "What shall we work on?"),
    h("div", { class: "buttons" }, Object.entries(STARTERS).map(starter)),
  ]);
  readOnly = h("div", { class: "read-only", hidden: true });
  composer.element.hidden = true; // until there is a chat to write in
  pane = h("section", { class: "pane" }, list.element, welcome, readOnly, composer.element);
  pane.addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
  pane.addEventListener("drop", (event) => {
    if (event.dataTransfer.files.length) event.preventDefault();
    composer.attach(event.dataTransfer.files);
  });
  setup = h("section", { class: "pane", hidden: true });
  main.append(sessions.element, pane, setup);
  // A hidden tab keeps no stream open, because a browser allows only six requests for each server.
  document.addEventListener("visibilitychange", () => (document.hidden ? leave() : main.hidden || refresh()));
}

export function leave() {
  stream?.close();
  stream = null;
}

export async function draw() {
  if (!hasModel && setup.hidden) await askForModel();
  const { thread, session } = route();
  const address = session ? { session } : { thread: thread ?? newThread };
  if (JSON.stringify(address) === stream?.address || (document.hidden && view.thread !== undefined)) return;
  const isAnotherChat = session ? session !== view.session : address.thread !== view.thread;
  if (isAnotherChat) count = PAGE_SIZE;
  pane.inert = isAnotherChat; // or what is typed meanwhile would go to the chat that was left
  leave();
  const close = await openStream({ ...address, count }, { onEvent, onBreak });
  stream = { address: JSON.stringify(address), close };
  pane.inert = false;
  if (view.thread && route().session === session && session) stayInThread();
  if (isAnotherChat) {
    list.toEnd();
    composer.focus();
  }
}

async function askForModel() {
  const form = await firstRun(() => {
    [hasModel, setup.hidden, pane.hidden] = [true, true, false];
    composer.focus();
  });
  if (form) setup.replaceChildren(form);
  [hasModel, setup.hidden, pane.hidden] = [!form, !form, Boolean(form)];
}

function onEvent(event, isFirst) {
  view = event.view ?? view;
  composer.limits = event.limits ?? composer.limits;
  list.update(event, isFirst);
  if (event.view && !view.busy) list.showTyping(false);
  if (event.sessions || event.view) sessions.show(event.sessions, view.session);
  showState();
}

function onBreak() {
  stream = null;
  setTimeout(refresh, RECONNECT_MILLISECONDS);
}

function showState() {
  if (!outbox || view.thread === undefined) return;
  outbox.forget(({ ref, thread }) => thread !== view.thread || list.has(ref));
  list.showPending(outbox.messages.filter(({ thread }) => thread === view.thread));
  list.earlier.hidden = !view.earlier;
  const isReadOnly = view.thread === null;
  welcome.hidden = isReadOnly || !list.isEmpty;
  list.element.hidden = !welcome.hidden;
  [composer.element.hidden, composer.stop.hidden, readOnly.hidden] = [isReadOnly, !view.busy, !isReadOnly];
  if (isReadOnly) showReadOnly();
  else composer.openDraft(`draft:${me.id}:${view.thread === newThread ? "new" : view.thread}`);
}

function showReadOnly() {
  if (readOnly.dataset.session === String(view.session)) return;
  readOnly.dataset.session = view.session;
  const parts = view.session
    ? ["This session is not open here.", h("button", { class: "primary", onclick: resume }, "Continue it here")]
    : ["That session has been erased, or is not yours."];
  readOnly.replaceChildren(...parts);
}

/** Names the open thread in the URL, so that a reload shows it even after `/new` has replaced its session. */
function stayInThread() {
  history.replaceState(null, "", linkTo({ thread: view.thread, session: null }));
  if (stream) stream.address = JSON.stringify({ thread: view.thread });
}

function send(text, files) {
  if (view.thread === newThread) {
    stayInThread();
    newThread = newKey();
  }
  outbox.add(view.thread, text, files);
  list.toEnd();
}

function takeBack({ text, files }, reason) {
  composer.insert(text, files);
  toast(`Not sent. ${reason}`);
}

async function pressButton(action, ref) {
  const notice = view.thread === null ? "Continue this session first." : await press(view.thread, action, ref);
  if (notice) toast(notice);
}

async function resume() {
  const thread = newKey();
  const notice = await press(thread, `/resume ${view.session}`);
  if (notice) toast(notice);
  else go({ thread, session: null });
}

function showEarlier() {
  count += PAGE_SIZE;
  leave();
  refresh();
}
