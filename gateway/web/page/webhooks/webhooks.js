// The webhook routes, and what became of their latest deliveries.

import { act } from "../shell/actions.js";
import { read, readReply } from "../shell/api.js";
import { go, route } from "../shell/route.js";
import { ask } from "../ui/dialog.js";
import { byId, fill, h } from "../ui/dom.js";
import { ago, badge, titled } from "../ui/format.js";
import { button, empty, item, pageHeader, paragraph, section } from "../ui/lists.js";

const LIMIT = 100;
const TONES = { done: "done", failed: "blocked", merged: "todo", ignored: "todo" }; // every other state is under way
const ACTIONS = { card: "makes a card", post: "posts", run: "runs the agent" };

export const pollSeconds = () => 2;
export const mount = (main) => main.classList.add("page");

export async function draw() {
  const name = route().hook;
  const { result, warnings } = await readReply("webhook list", { name, limit: LIMIT });
  fill(
    byId("webhooks"),
    pageHeader("Webhooks", name && button("all", "All routes", () => go({ hook: null }))),
    warnings.map((each) => h("p", { class: "notice" }, each)),
    result.routes.length
      ? section("Routes", result.routes.map(routeItem))
      : empty("There are no routes. Add one with “talaria webhook subscribe NAME”."),
    (result.routes.length || result.events.length) &&
      section(
        result.events.length < LIMIT ? "Deliveries" : `The latest ${LIMIT} deliveries`,
        result.events.map(eventItem),
        !result.events.length && empty("Nothing has arrived yet."),
      ),
  );
}

const routeItem = ({ name, description, source, events, action, deliver, problem }) =>
  item({
    title: name,
    facts: [h("code", {}, source), events.join(", "), `${ACTIONS[action]} → ${deliver}`],
    body: [paragraph(description), paragraph(problem, "reason")],
    buttons: !route().hook && button(`only ${name}`, "Its deliveries", () => go({ hook: name })),
  });

const eventItem = (event) =>
  item({
    title: [event.route, event.type].filter(Boolean).join(": "),
    state: badge(TONES[event.state] ?? "running", titled(event.state)),
    facts: [`#${event.id}`, ago(event.at), !event.replayable && "too old to replay"],
    body: paragraph(event.detail, event.state === "failed" ? "reason" : ""),
    buttons: event.replayable && button(`replay ${event.id}`, "Replay", () => replay(event.id)),
  });

/** Shows what the route would make of an event now, before it is given the event again. */
async function replay(event) {
  const { action, to, text } = await read("webhook replay", { event, dry_run: true });
  return ask({
    title: `Replay #${event}`,
    note: `The route ${ACTIONS[action]} → ${to}, with:`,
    verb: "Replay",
    fields: h("pre", { class: "block", tabindex: 0 }, text),
    send: () => act("webhook replay", { event }, { text: ({ result }) => `Replayed as #${result.id}.` }),
  });
}
