// Calls the server's commands, and waits for changes to the boards.

import { linkTo, route } from "./route.js";

export class SignedOut extends Error {}

/** Stores the token from the URL and removes it there, so that a copied link does not contain it. */
export function takeTokenFromLink() {
  if (!route().token) return;
  signIn(route().token);
  history.replaceState(null, "", linkTo({ token: null }));
}

/** Stores a pasted token. A whole link is accepted too. */
export function signIn(pasted) {
  localStorage.setItem(
    "token",
    pasted
      .split("#token=")
      .at(-1)
      .replace(/[^!-~]/g, ""),
  );
}

async function request(path, options = {}) {
  const headers = { Authorization: `Bearer ${localStorage.getItem("token")}` };
  const response = await fetch(`api/${path}`, { ...options, headers }).catch(() => {
    throw new Error("The dashboard's server cannot be reached.");
  });
  if (!response.ok) throw new (response.status === 401 ? SignedOut : Error)(await response.text());
  return response;
}

/** Resolves to `{result, warnings}`. */
export async function call(command, values = {}) {
  return (await request(command.replace(" ", "/"), { method: "POST", body: JSON.stringify(values) })).json();
}

export const read = async (command, values) => (await call(command, values)).result;

let shownBoard;

/** If the URL names no board, keep showing the first one, even if the command line switches to another. */
export function pinBoard(board) {
  shownBoard ??= board;
}

const board = () => route().board ?? shownBoard;

export const kanban = (name, values = {}) => call(`kanban ${name}`, { ...values, board: board() });

export async function attachment(file) {
  return (await request(`files/${encodeURIComponent(board())}/${encodeURIComponent(file.card)}/${file.id}`)).blob();
}

export async function nextVersion(seen, signal) {
  return (await request(`changes?seen=${seen}`, { signal })).json();
}
