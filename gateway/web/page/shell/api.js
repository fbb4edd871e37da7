// Calls the server's commands.

import { authHeaders } from "../signin/session.js";

const READ_TIMEOUT_SECONDS = 15;

export class SignedOut extends Error {}
export class Unreachable extends Error {}

export function unreachable() {
  throw new Unreachable("The server cannot be reached.");
}

/** `fetch`, signed in. It throws `SignedOut`, `Unreachable`, or an `Error` with the server's reason. */
export async function request(path, options = {}) {
  const headers = { ...options.headers, ...authHeaders() };
  const response = await fetch(`api/${path}`, { ...options, headers }).catch(unreachable);
  if ([502, 504].includes(response.status)) unreachable(); // a reverse proxy answered in its place
  if (response.status === 503) throw new Unreachable(await response.text()); // a fault that passes, such as a full disk
  if (response.status === 413) throw new Error("It is larger than the server or its proxy accepts.");
  if (!response.ok) throw new (response.status === 401 ? SignedOut : Error)(await response.text());
  return response;
}

/** Runs a command. Resolves to `{result, text, warnings}`. */
export async function call(command, values = {}, signal = null) {
  const response = await request(command.replaceAll(" ", "/"), {
    method: "POST",
    body: JSON.stringify(values),
    signal,
  });
  return response.json().catch(unreachable);
}

/** `call`, for a command that changes nothing, and so can be given up. */
export const readReply = (command, values) => call(command, values, AbortSignal.timeout(READ_TIMEOUT_SECONDS * 1000));

export const read = async (command, values) => (await readReply(command, values)).result;
