// Redraws the view on show whenever its data may have changed.

import { request } from "./api.js";
import { recover, showLive, showStale } from "./connection.js";
import { shownView, showView, updateCounts } from "./navigation.js";

const POLL_SECONDS = 5;
const PATIENCE_SECONDS = 5; // a server that is this late with an answer counts as unreachable
const MIN_PAUSE_MILLISECONDS = 250;

let drawing = Promise.resolve();
let queued = null;

/** Queues a redraw. Only one runs at a time, so that an old response never replaces a newer one. */
export function refresh() {
  queued ??= drawing = drawing.then(async () => {
    queued = null;
    const focused = document.activeElement;
    await showView()
      .then((view) => view.draw())
      .then(showLive, showStale);
    // If the button that had the focus has gone with its row, the keyboard carries on from the view's heading.
    if (!focused.isConnected && document.activeElement === document.body)
      document.querySelector("main:not([hidden]) h2[tabindex]")?.focus({ preventScroll: true });
  });
  return queued;
}

let presses = 0;
for (const type of ["pointerdown", "keydown"]) addEventListener(type, () => presses++, { capture: true });

/** Redraws, and then calls `moveFocus`, unless the person has gone on to something else while the server answered. */
export async function refreshAndFocus(moveFocus) {
  const before = presses;
  await refresh();
  if (presses === before) moveFocus();
}

let interruption = new AbortController();

/** Ends the current wait, because the URL has changed or the tab was hidden or shown. */
export function interrupt() {
  interruption.abort();
  interruption = new AbortController();
}

const pause = (milliseconds) =>
  new Promise((resume) => {
    setTimeout(resume, milliseconds);
    interruption.signal.onabort = resume;
  });

/** Waits until the view is due for an update. Resolves to the boards' version, which is `seen` the next time. */
async function nextUpdate(seen) {
  const view = shownView();
  const wait = seen === null ? 0 : (view?.pollSeconds?.() ?? POLL_SECONDS);
  const query = new URLSearchParams({ wait, ...(view?.followsBoard && { seen }) });
  const signal = AbortSignal.any([interruption.signal, AbortSignal.timeout((wait + PATIENCE_SECONDS) * 1000)]);
  return (await request(`changes?${query}`, { signal })).json();
}

/**
 * Never returns. `afterFailure` is awaited before the updates resume.
 *
 * A hidden tab keeps no request open, because a browser allows only six for each server.
 */
export async function keepLive(afterFailure) {
  for (let seen = null; ;) {
    while (document.hidden) {
      seen = null; // so that the page is redrawn as soon as it is shown again
      await pause(60_000);
    }
    const { signal } = interruption;
    try {
      const wasLive = seen !== null && !document.body.classList.contains("stale");
      seen = await nextUpdate(seen);
      const started = performance.now();
      if (!wasLive || shownView()?.live !== false) await refresh();
      await updateCounts();
      // Pausing in proportion to the work keeps a busy board cheap to watch.
      await pause(Math.max(MIN_PAUSE_MILLISECONDS, Math.min(3 * (performance.now() - started), 5000)));
    } catch (error) {
      if (signal.aborted) continue;
      seen = null;
      await recover(error);
      await afterFailure();
    }
  }
}
