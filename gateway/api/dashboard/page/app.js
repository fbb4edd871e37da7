// Draws the view that the address names, and again whenever the boards change.

import { nextVersion, SignedOut, takeTokenFromLink } from "./api.js";
import { drawBoard, setUpBoard } from "./board.js";
import { drawCard, setUpCard } from "./card.js";
import { byId, toast } from "./dom.js";
import { askForToken } from "./forms.js";
import { drawHealth, drawSpending } from "./reports.js";
import { linkTo, route } from "./route.js";

// `rest` is the least time between live updates, so that a busy board costs little to watch.
const VIEWS = {
  board: { draw: drawBoard, rest: 250 },
  spending: { draw: drawSpending, rest: 10_000 },
  health: { draw: drawHealth, rest: 5000 },
};

const view = () => (Object.hasOwn(VIEWS, route().view) ? route().view : "board");

async function draw() {
  const name = view();
  for (const link of document.querySelectorAll("nav a")) {
    link.href = linkTo({ view: link.dataset.view, card: null });
    link.ariaCurrent = link.dataset.view === name ? "page" : null;
    byId(link.dataset.view).hidden = link.dataset.view !== name;
  }
  await VIEWS[name].draw();
  await drawCard();
}

let drawing = Promise.resolve();
let queued = null;

/** One drawing at a time, so that an old answer never replaces a newer one. */
function refresh() {
  queued ??= drawing = drawing.then(async () => {
    queued = null;
    await draw().catch((error) => error instanceof SignedOut || toast(error.message));
  });
  return queued;
}

// Aborted when the tab is hidden or shown, or the address changes.
let attention = new AbortController();

function interrupt() {
  attention.abort();
  attention = new AbortController();
}

const pause = (milliseconds) =>
  new Promise((resume) => {
    setTimeout(resume, milliseconds);
    attention.signal.onabort = resume;
  });

function showLink(status, text) {
  byId("link").dataset.status = status;
  if (byId("link").textContent !== text) byId("link").textContent = text;
}

/** A hidden tab holds no request open, because a browser allows only six to one server. */
async function follow() {
  for (let seen = null; ;) {
    while (document.hidden) await pause(60_000);
    const { signal } = attention;
    try {
      // The gateway's health is no news on the board, so that view does not wait for any.
      seen = await nextVersion(view() === "health" ? null : seen, signal);
      showLink("done", "Live");
      const started = performance.now();
      await refresh();
      await pause(Math.max(VIEWS[view()].rest, Math.min(3 * (performance.now() - started), 5000)));
    } catch (error) {
      if (signal.aborted) continue;
      seen = null;
      showLink("blocked", error instanceof SignedOut ? "Signed out" : "Reconnecting");
      await (error instanceof SignedOut ? askForToken() : pause(1000));
    }
  }
}

addEventListener("unhandledrejection", (event) => toast(event.reason.message));
addEventListener("hashchange", () => {
  if (route().token) return location.reload(); // a new link, opened in a tab that is asking for one
  interrupt();
  refresh();
});
document.addEventListener("visibilitychange", interrupt);
takeTokenFromLink();
setUpBoard(refresh);
setUpCard(refresh);
follow();
