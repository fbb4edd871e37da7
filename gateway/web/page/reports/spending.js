// The spending report.

import { read } from "../shell/api.js";
import { bars, box, ranking, tiles } from "./charts.js";
import { byId, choices, fill, h } from "../ui/dom.js";
import { compact, count, money, titled } from "../ui/format.js";
import { go, route } from "../shell/route.js";

export const pollSeconds = () => 10;

const PERIODS = { 7: "7 days", 30: "30 days", 90: "90 days" };

export const mount = (main) => main.classList.add("report");

export async function draw() {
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
