// Runs the board's commands on the board that the page shows.

import { act } from "../shell/actions.js";
import { read, request } from "../shell/api.js";
import { route } from "../shell/route.js";

let shownBoard;

/** If the URL names no board, keep showing the first one, even if the command line switches to another. */
export function pinBoard(board) {
  shownBoard ??= board;
}

export const currentBoard = () => route().board ?? shownBoard;

export const readBoard = (name, values = {}) => read(`kanban ${name}`, { board: currentBoard(), ...values });

export const actOnBoard = (name, values, options) =>
  act(`kanban ${name}`, { board: currentBoard(), ...values }, options);

export async function attachment(file) {
  const path = [currentBoard(), file.card, file.id].map(encodeURIComponent).join("/");
  return (await request(`files/${path}`)).blob();
}
