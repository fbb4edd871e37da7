// Calls the server's commands.

import { authHeaders } from "../signin/session.js";
import { route } from "./route.js";

export class SignedOut extends Error {}
export class Unreachable extends Error {}

/** `fetch`, signed in. It throws `SignedOut`, `Unreachable`, or an `Error` with the server's reason. */
export async function request(path, options = {}) {
  const headers = { ...options.headers, ...authHeaders() };
  const response = await fetch(`api/${path}`, { ...options, headers }).catch(() => {
    throw new Unreachable("The server cannot be reached.");
  });
  if (!response.ok) throw new (response.status === 401 ? SignedOut : Error)(await response.text());
  return response;
}

/** Resolves to `{result, warnings}`. */
export async function call(command, values = {}) {
  return (await request(command.replaceAll(" ", "/"), { method: "POST", body: JSON.stringify(values) })).json();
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
