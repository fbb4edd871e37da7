// Shows whether what is on the page is current. While it is not, the page is greyed and a banner says why.

import { signIn } from "../signin/session.js";
import { byId, raise } from "../ui/dom.js";
import { SignedOut, Unreachable } from "./api.js";

const RETRY_SECONDS = 1;
let currentAt = null;

function setText(element, text) {
  if (element.textContent !== text) element.textContent = text; // a screen reader announces every change
}

export function showLive() {
  currentAt = new Date();
  byId("link").dataset.status = "done";
  setText(byId("link"), "Live");
  document.body.classList.remove("stale");
  byId("banner").hidePopover();
}

export function showStale(error) {
  const state = error instanceof SignedOut ? "Signed out" : error instanceof Unreachable ? "Reconnecting" : "Not live";
  const cause = error instanceof SignedOut ? "You are signed out." : error.message;
  byId("link").dataset.status = "blocked";
  setText(byId("link"), state);
  if (!currentAt && error instanceof SignedOut) return; // a first visit has nothing on show
  document.body.classList.add("stale");
  setText(byId("banner"), currentAt ? `${cause} Last updated at ${currentAt.toLocaleTimeString()}.` : cause);
  raise(byId("banner"));
}

/** Shows a failed request, and resolves when it is worth trying again. */
export async function recover(error) {
  showStale(error);
  await (error instanceof SignedOut ? signIn(error) : new Promise((retry) => setTimeout(retry, RETRY_SECONDS * 1000)));
}
