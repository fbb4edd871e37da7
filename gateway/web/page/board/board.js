// The board's view: its tools, its columns and the open card's panel.

import { closeCard, drawCard, isShowingLog, mountCard } from "../card/panel.js";
import { refresh } from "../shell/live.js";
import { go } from "../shell/route.js";
import { fill, h } from "../ui/dom.js";
import { currentBoard, pinBoard, readBoard } from "./api.js";
import { columns, drawColumns, jumpBar, pageOf } from "./columns.js";
import { newCard, newSwarm, offerRepos } from "./create.js";

// The first options are the way back, if the URL names a board that is gone.
const boards = h(
  "select",
  { id: "boards", "aria-label": "Board", onchange: () => go({ board: boards.value }) },
  h("option", { hidden: true }, "Board"),
  h("option", { value: "default" }, "Default"),
);
const search = h("input", {
  id: "search",
  type: "search",
  placeholder: "Search cards",
  "aria-label": "Search cards",
  "aria-keyshortcuts": "/",
  maxlength: 200,
  oninput: refresh,
});
const idle = h(
  "p",
  { id: "idle", class: "notice", hidden: true },
  "No dispatcher is running, so no worker will start.",
);
const profiles = h("datalist", { id: "profiles" });

export const followsBoard = true;
export const pollSeconds = () => (isShowingLog() ? 1 : 5); // a line in a log is no change to the board
export const leave = closeCard;

export function mount(main) {
  const swarmButton = h("button", { id: "new-swarm", onclick: newSwarm }, "New swarm");
  const cardButton = h("button", { class: "primary", "aria-keyshortcuts": "n", onclick: newCard }, "New card");
  main.append(h("div", { class: "tools" }, boards, search, idle, swarmButton, cardButton), jumpBar, columns, profiles);
  mountCard();
  document.addEventListener("keydown", (event) => {
    const isBusy = main.hidden || document.querySelector("dialog[open]") || event.target.matches("input, select");
    const act = { n: newCard, "/": () => search.focus() }[event.key];
    if (isBusy || !act || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    act();
  });
}

export async function draw() {
  const words = search.value;
  const result = await readBoard("columns", { search: words, ...pageOf(`${currentBoard()} ${words}`) });
  pinBoard(result.board);
  const options = (names) => Object.entries(names).map(([value, label]) => h("option", { value }, label));
  fill(boards, options(result.boards));
  boards.value = result.board;
  fill(profiles, options(result.profiles));
  offerRepos(result.repos);
  idle.hidden = result.dispatched;
  drawColumns(result.columns, words);
  await drawCard();
}
