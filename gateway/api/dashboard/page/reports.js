// The spending report and the gateway's health report.

import { kanban, read } from "./api.js";
import { bars, box, ranking, tiles } from "./charts.js";
import { byId, choices, fill, h } from "./dom.js";
import { ago, badge, compact, count, duration, money, titled } from "./format.js";
import { go, route } from "./route.js";

const PERIODS = { 7: "7 days", 30: "30 days", 90: "90 days" };

export async function drawSpending() {
  const days = Number(route().days ?? 30);
  const spent = await read("spending", { days });
  // Where no price is known, as with a local model, the charts show tokens instead of dollars.
  const [measure, format] = spent.total.dollars ? ["dollars", money] : ["tokens", compact];
  const point = (each, label) => ({
    label,
    value: each[measure],
    description: [`${compact(each.tokens)} tokens`, each.cost].filter(Boolean).join(" · "),
  });
  const date = (day) => new Date(`${day}T12:00`).toLocaleDateString([], { month: "short", day: "numeric" });
  const cost = (each) => each.cost || "Unknown";
  fill(
    byId("spending"),
    h(
      "header",
      {},
      h("h2", {}, "Spending"),
      h(
        "div",
        { class: "tabs" },
        choices(PERIODS, days, (chosen) => go({ days: chosen })),
      ),
    ),
    tiles({
      Today: cost(spent.days.at(-1)),
      [`Last ${days} days`]: cost(spent.total),
      Tokens: compact(spent.total.tokens),
      "Model calls": count(spent.total.calls),
    }),
    box(
      `${titled(measure)} a day`,
      bars(
        spent.days.map((day) => point(day, date(day.name))),
        format,
      ),
    ),
    h(
      "div",
      { class: "pair" },
      Object.entries(spent.by).map(([group, rows]) =>
        box(`By ${group}`, ranking(rows.map((row) => point(row, row.name || "other")))),
      ),
    ),
  );
}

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
  return machines.length
    ? listing(machines.map(machine))
    : h("p", { class: "empty" }, "None has served the board yet.");
}

export async function drawHealth() {
  const [status, hours] = await Promise.all([read("status"), read("turns")]);
  // Show the rest of the report even if the board's database is unreachable.
  const machines = await kanban("dispatchers").then(
    ({ result }) => dispatchers(result),
    (error) => h("p", { class: "error-text" }, error.message),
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
    h("header", {}, h("h2", {}, "Health"), h("small", {}, `Profile ${status.profile}`)),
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
