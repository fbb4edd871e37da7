// Runs a command that changes something, and says what came of it.

import { toast } from "../ui/toast.js";
import { call, Unreachable } from "./api.js";
import { refresh } from "./live.js";

/** Resolves to the command's result. `text(reply)` replaces the command's own words, and `link(result)` follows them. */
export async function act(command, values, { text = (reply) => reply.text, link = () => null } = {}) {
  try {
    const reply = await call(command, values);
    toast([text(reply), ...reply.warnings].join("\n"), link(reply.result));
    return reply.result;
  } catch (error) {
    if (error instanceof Unreachable) error.message = "The server did not answer, so this may not have been done.";
    throw error;
  } finally {
    refresh(); // a refusal often means that the page was out of date
  }
}

/** For a command whose later lines repeat what the view shows. */
export const firstLine = { text: (reply) => reply.text.split("\n")[0] };
