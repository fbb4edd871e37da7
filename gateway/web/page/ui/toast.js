// A message at the foot of the page, which says what an action did or why it failed.

import { byId, raise } from "./dom.js";

const MIN_SECONDS = 7;
const CHARACTERS_A_SECOND = 15;
let timer;

export function toast(text, link = null) {
  const box = byId("toast");
  box.replaceChildren(text, ...(link ? [link] : []));
  raise(box);
  clearTimeout(timer);
  timer = setTimeout(() => box.hidePopover(), Math.max(MIN_SECONDS, text.length / CHARACTERS_A_SECOND) * 1000);
}
