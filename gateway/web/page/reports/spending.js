// The spending report. A member sees their own.

import { read } from "../shell/api.js";
import { go, route } from "../shell/route.js";
import { byId, choices, fill, h } from "../ui/dom.js";
import { compact, count, money, titled } from "../ui/format.js";
import { pageHeader } from "../ui/lists.js";
import { bars, box, ranking, tiles } from "./charts.js";

const PERIODS = { 7: "7 days", 30: "30 days", 90: "90 days" };

let title;

export const pollSeconds = () => 15;

export function mount(main, { me }) {
  main.classList.add("page", "wide");
  title = me.admin ? "Spending" : "Your spending";
}

export async function draw() {
  const days = Object.hasOwn(PERIODS, route().days) ? Number(route().days) : 30;
  const spent = await read("spending", { days });
  // Where no price is known, as with a local model, the charts show tokens instead of dollars.
  const [measure, format] = spent.total.dollars ? ["dollars", money] : ["tokens", compact];
  const point = (each, label) => ({
    label,
    title: each.id,
    value: each[measure],
    description: [`${compact(each.tokens)} tokens`, each.cost].filter(Boolean).join(" · "),
  });
  const date = (day) => new Date(`${day}T12:00`).toLocaleDateString([], { month: "short", day: "numeric" });
  const cost = (each) => each.cost || "Unknown";
  const breakdown = ([group, { rows, count: total }]) =>
    total &&
    box(
      `By ${group}`,
      ranking(
        `by ${group}`,
        rows.map((row) => point(row, row.name || "other")),
        total,
      ),
    );
  fill(
    byId("spending"),
    pageHeader(
      title,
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
    h("div", { class: "pair" }, Object.entries(spent.by).map(breakdown)),
  );
}
