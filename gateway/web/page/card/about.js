// A card's facts, its text, its result and its pull request.

import { progress } from "../board/card-link.js";
import { h } from "../ui/dom.js";
import { ago, badge, clock, person, titled } from "../ui/format.js";
import { paragraph } from "../ui/lists.js";

const PULL_REQUEST_TONES = { pending: "todo", open: "ready", merged: "done", closed: "archived" };

export function about({ task: card, latest_summary, pull_request }) {
  const facts = {
    Assignee: !card.steps && (card.assignee ? person(card.assignee) : "Nobody"),
    Progress: card.steps && progress(card.steps),
    "Next try": card.next_try_at && clock(card.next_try_at),
    Created: [ago(card.created_at), card.created_by && ` by ${card.created_by}`],
    Priority: card.priority && String(card.priority),
    Tenant: card.tenant,
    Skills: card.skills.join(", "),
    Repository: card.repo,
    Workspace:
      card.workspace_kind !== "scratch" && [card.workspace_path, card.branch_name].filter(Boolean).join(" on "),
  };
  const described = Object.entries(facts).map(
    ([name, fact]) => fact && h("div", {}, h("dt", {}, name), h("dd", {}, fact)),
  );
  return [
    h("dl", {}, described),
    pull_request && pullRequest(pull_request),
    !card.awaits_approval && paragraph(card.reason, "reason"),
    paragraph(card.body),
    !card.steps && paragraph(card.result || (card.status === "done" && latest_summary), "result"),
  ];
}

function pullRequest({ repo, branch, state, number, url, rounds, error }) {
  const name = number ? `Pull request #${number}` : "Pull request";
  const link = /^https?:\/\//.test(url)
    ? h("a", { href: url, target: "_blank", rel: "noreferrer" }, name)
    : h("b", {}, name);
  const facts = [repo, h("code", {}, branch), rounds && `${rounds} ${rounds > 1 ? "rounds" : "round"} of changes`];
  return h(
    "section",
    { class: "pull-request", "aria-label": "Pull request" },
    h("div", {}, link, badge(PULL_REQUEST_TONES[state], state === "pending" ? "Not opened yet" : titled(state))),
    h(
      "p",
      { class: "facts" },
      facts.filter(Boolean).map((fact) => h("span", {}, fact)),
    ),
    paragraph(error, "reason"),
  );
}
