// The forms for a new card and a new swarm.

import { Unreachable } from "../shell/api.js";
import { refreshAndFocus } from "../shell/live.js";
import { linkTo } from "../shell/route.js";
import { ask } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { checkbox, row, select, textArea, textInput } from "../ui/fields.js";
import { newKey } from "../ui/keys.js";
import { actOnBoard } from "./api.js";
import { findCardLink } from "./card-link.js";
import { profileInput } from "./moves.js";

const MAX_PRIORITY = 2 ** 31 - 1;

let repos = [];

export function offerRepos(names) {
  repos = names;
}

const repoField = () =>
  repos.length &&
  select("repo", "Repository, for a pull request", {
    "": "None",
    ...Object.fromEntries(repos.map((name) => [name, name])),
  });

/**
 * Returns a function that sends the form under an idempotency key, so that a retry after a lost answer makes no second
 * card. If the form was edited meanwhile, the command refuses to pass the first card off as the edited one.
 */
function sendingOnce(command, idOf) {
  let key = newKey();
  let unanswered = new Set();
  const options = {
    text: ({ result }) => `Created ${idOf(result)}.`,
    link: (result) => h("a", { href: linkTo({ card: idOf(result) }) }, "Open it"),
  };
  return async (values) => {
    const sent = JSON.stringify(values);
    const must_be_new = [...unanswered].some((earlier) => earlier !== sent);
    try {
      return idOf(await actOnBoard(command, { ...values, idempotency_key: key, must_be_new }, options));
    } catch (error) {
      if (error instanceof Unreachable) unanswered.add(sent);
      else if (error.message.startsWith("This was already made")) [key, unanswered] = [newKey(), new Set()];
      throw error;
    }
  };
}

/** Scrolls to a new card, if it is on its column's page. */
function reveal(id) {
  if (!id) return;
  refreshAndFocus(() => {
    findCardLink(id)?.scrollIntoView({ inline: "center", block: "nearest" });
    findCardLink(id)?.focus();
  });
}

export function newCard() {
  const send = sendingOnce("create", (card) => card.id);
  const priority = { type: "number", placeholder: "0", min: -MAX_PRIORITY, max: MAX_PRIORITY };
  ask({
    title: "New card",
    verb: "Create",
    fields: [
      textInput("title", "Title", { required: true }),
      textArea("body", "Details"),
      row(profileInput("assignee", "Assignee"), textInput("priority", "Priority", priority)),
      textInput("parent", "Waits for", { placeholder: "Card ids" }),
      repoField(),
      checkbox("triage", "A rough idea: plan it first"),
    ],
    send: (values) => send({ ...values, parent: values.parent?.match(/[^\s,]+/g) }),
  }).then(reveal);
}

export function newSwarm() {
  const send = sendingOnce("swarm", (swarm) => swarm.root_id);
  ask({
    title: "New swarm",
    note: "Workers run side by side. A verifier checks their work, then a synthesizer writes the result.",
    verb: "Start",
    fields: [
      textInput("goal", "Goal", { required: true }),
      textArea("worker", "Workers, one a line", { required: true, placeholder: "profile: its part of the work" }),
      row(
        profileInput("verifier", "Verifier", { required: true }),
        profileInput("synthesizer", "Synthesizer", { required: true }),
      ),
      repoField(),
    ],
    send: (values) => send({ ...values, worker: values.worker.match(/\S.*/g), no_skills: true }),
  }).then(reveal);
}
