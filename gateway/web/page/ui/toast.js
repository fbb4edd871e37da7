// A short message at the foot of the page.

import { byId, raise } from "./dom.js";

const SECONDS = 7;
let timer;

export function toast(text) {
  const box = byId("toast");
  box.textContent = text;
  raise(box);
  clearTimeout(timer);
  timer = setTimeout(() => box.hidePopover(), SECONDS * 1000);
}
