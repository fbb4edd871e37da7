// Draws the view that the URL names, and redraws it whenever the boards change.

import { nextVersion, SignedOut, takeTokenFromLink } from "./api.js";
import { drawBoard, setUpBoard } from "./board.js";
import { drawCard, setUpCard } from "./card.js";
import { byId, toast } from "./dom.js";
import { askForToken } from "./forms.js";
import { drawHealth, drawSpending } from "./reports.js";
import { linkTo, route } from "./route.js";

// `interval` is the minimum time between live updates, in milliseconds. It keeps a busy board cheap to watch.
const VIEWS = {
  board: { draw: drawBoard, interval: 250 },
  spending: { draw: drawSpending, interval: 10_000 },
  health: { draw: drawHealth, interval: 5000 },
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

/** Queues a redraw. Only one runs at a time, so that an old response never replaces a newer one. */
function refresh() {
  queued ??= drawing = drawing.then(async () => {
    queued = null;
    await draw().catch((error) => error instanceof SignedOut || toast(error.message));
  });
  return queued;
}

// Aborted when the tab is hidden or shown, or the URL changes.
let interruption = new AbortController();

function interrupt() {
  interruption.abort();
  interruption = new AbortController();
}

const pause = (milliseconds) =>
  new Promise((resume) => {
    setTimeout(resume, milliseconds);
    interruption.signal.onabort = resume;
  });

function showConnection(status, text) {
  byId("link").dataset.status = status;
  if (byId("link").textContent !== text) byId("link").textContent = text;
}

/** Redraws on each change. A hidden tab keeps no request open, because a browser allows only six per server. */
async function watchChanges() {
  for (let seen = null; ;) {
    while (document.hidden) await pause(60_000);
    const { signal } = interruption;
    try {
      // The gateway's health changes independently of the board, so that view polls instead of waiting.
      seen = await nextVersion(view() === "health" ? null : seen, signal);
      showConnection("done", "Live");
      const started = performance.now();
      await refresh();
      await pause(Math.max(VIEWS[view()].interval, Math.min(3 * (performance.now() - started), 5000)));
    } catch (error) {
      if (signal.aborted) continue;
      seen = null;
      showConnection("blocked", error instanceof SignedOut ? "Signed out" : "Reconnecting");
      await (error instanceof SignedOut ? askForToken() : pause(1000));
    }
  }
}

addEventListener("unhandledrejection", (event) => toast(event.reason.message));
addEventListener("hashchange", () => {
  if (route().token) return location.reload(); // a new link was opened in a tab that is asking for a token
  interrupt();
  refresh();
});
document.addEventListener("visibilitychange", interrupt);
takeTokenFromLink();
setUpBoard(refresh);
setUpCard(refresh);
watchChanges();
