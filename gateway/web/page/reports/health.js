// The gateway's health report.

import { read } from "../shell/api.js";
import { byId, fill, h } from "../ui/dom.js";
import { ago, badge, compact, count, duration, titled } from "../ui/format.js";
import { empty, pageHeader } from "../ui/lists.js";
import { bars, box, tiles } from "./charts.js";

export const mount = (main) => main.classList.add("page", "wide");

const listing = (rows) =>
  h(
    "ul",
    { class: "listing" },
    rows.map(([name, detail, state]) => h("li", {}, h("div", {}, h("b", {}, name), h("small", {}, detail)), state)),
  );

function connections({ gateway, platforms, model }) {
  const platform = (name) => {
    const bot = gateway.bots?.[name];
    return [
      titled(name),
      gateway.troubles?.[name] ?? bot,
      bot ? badge("done", "Connected") : badge("blocked", "Not connected"),
    ];
  };
  const process = gateway.running
    ? `Up ${duration(Date.now() / 1000 - gateway.started_at)}, version ${gateway.version}`
    : "Start it with “talaria gateway start”";
  return listing([
    ["Gateway", process, badge(gateway.healthy ? "done" : "blocked", titled(gateway.state))],
    ...platforms.map(platform),
    ["Model", model || "None is set"],
  ]);
}

function dispatchers(machines) {
  const machine = (each) => [
    each.machine,
    [`${Object.keys(each.profiles).join(", ")} · seen `, ago(each.last_seen_at)],
    each.running ? badge("done", "Running") : badge("todo", "Gone"),
  ];
  return machines.length ? listing(machines.map(machine)) : empty("None has served the board yet.");
}

export async function draw() {
  const [status, hours] = await Promise.all([read("status"), read("turns")]);
  // Show the rest of the report even if the board's database is unreachable.
  const machines = await read("kanban dispatchers", { board: "default" }).then(dispatchers, (error) =>
    h("p", { class: "error-text" }, error.message),
  );
  const { queued = 0, running = 0, waiting = 0, inbox = 0, outbox = 0, undeliverable = 0 } = status.work;
  const hourly = (point) =>
    hours.map((hour) => ({
      label: new Date(hour.at * 1000).toLocaleTimeString([], { timeStyle: "short" }),
      ...point(hour),
    }));
  const ended = hourly((hour) => ({
    value: hour.ended,
    bad: hour.failed,
    description: `${hour.ended} ended, ${hour.failed} failed`,
  }));
  const took = hourly((hour) => ({ value: hour.seconds, description: `${hour.seconds.toFixed(1)} seconds` }));
  const work = {
    Queued: inbox + queued,
    Running: running,
    Waiting: waiting,
    "To send": outbox,
    Undeliverable: undeliverable,
  };
  fill(
    byId("health"),
    pageHeader("Health", h("small", {}, `Profile ${status.profile}`)),
    tiles(Object.fromEntries(Object.entries(work).map(([name, number]) => [name, count(number)]))),
    h("div", { class: "pair" }, box("Connections", connections(status)), box("Dispatchers", machines)),
    h(
      "div",
      { class: "pair" },
      box("Runs an hour, with failures in red", bars(ended, compact, 2)),
      box("Mean seconds from queued to ended", bars(took, count)),
    ),
  );
}
