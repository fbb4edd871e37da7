// A card's comments and events, the newest first.

import { h } from "../ui/dom.js";
import { ago, person, titled } from "../ui/format.js";
import { paragraph } from "../ui/lists.js";

const SHOWN_PAYLOAD_KEYS = ["text", "summary", "reason", "error", "note", "filename", "parent", "url"];
// The stored names that would mislead. `rate_limited` covers every outage of a provider.
const LABELS = {
  rate_limited: "Model unavailable",
  block_loop_detected: "Blocked again for the same reason",
  promoted_manual: "Made ready",
  protocol_violation: "Ended without a result",
};

export const labelOf = (kind) => LABELS[kind] ?? titled(kind);

export const entry = (title, at, ...rest) => h("article", { class: "entry" }, h("header", {}, title, ago(at)), rest);

const comment = ({ author, created_at, body }) => entry(person(author), created_at, paragraph(body, "comment"));

function event({ kind, payload, created_at }) {
  const action = kind === "pull_request" && `: ${payload.action.replaceAll("_", " ")}`;
  const title = h("span", {}, labelOf(kind), action, payload?.assignee && ` → ${payload.assignee}`);
  const details = SHOWN_PAYLOAD_KEYS.map((key) => payload?.[key]).filter(Boolean);
  return entry(title, created_at, paragraph(details.join(" · ")));
}

export function history({ comments, events }) {
  // Times are whole seconds, so comments are ordered by their `commented` events. Old events may have been deleted.
  const unplaced = [...comments];
  const entries = events
    .toReversed()
    .map((each) => (each.kind === "commented" && unplaced.length ? comment(unplaced.pop()) : event(each)));
  return [...entries, ...unplaced.reverse().map(comment)];
}
