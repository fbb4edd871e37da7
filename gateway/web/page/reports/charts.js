// The charts and boxes that the spending and health reports are made of.

import { refresh } from "../shell/live.js";
import { h, styled } from "../ui/dom.js";
import { count } from "../ui/format.js";
import { empty, firstOf } from "../ui/lists.js";

const FIRST_RANKED = 10;

export const box = (title, ...children) => h("section", { class: "box" }, h("h3", {}, title), children);

export const tiles = (figures) =>
  h(
    "div",
    { class: "tiles" },
    Object.entries(figures).map(([name, value]) => box(name, h("strong", {}, value))),
  );

const share = (part, whole) => `${whole ? (100 * part) / whole : 0}%`;

/** Rounds up to 1, 2, 4, 6 or 8 times a power of ten, so that half of the result is a round number too. */
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 2, 4, 6, 8, 10].find((times) => times * unit >= value);
}

/** A bar chart. Each point has a `label`, a `value`, a `description`, and optionally the `bad` part of the value. */
export function bars(points, format, minTop = 0) {
  const highest = Math.max(...points.map((point) => point.value));
  if (!highest) return empty("Nothing in this period.");
  const top = ceiling(Math.max(highest, minTop));
  const bar = ({ label, value, bad = 0, description }) =>
    h(
      "div",
      { role: "img", title: `${label}: ${description}`, "aria-label": `${label}: ${description}` },
      styled(h("i"), { height: share(value, top), "--bad-share": share(bad, value) }),
    );
  const labels = [0, 1, 2, 3].map((third) => points[Math.round((third * (points.length - 1)) / 3)].label);
  const axis = (kind, texts) =>
    h(
      "div",
      { class: kind, "aria-hidden": "true" },
      texts.map((text) => h("span", {}, text)),
    );
  return h(
    "div",
    { class: "chart" },
    axis("y", [top, top / 2, 0].map(format)),
    h("div", { class: "bars" }, points.map(bar)),
    axis("x", labels),
  );
}

/** Rows with a bar each. `key` names the list. `total` counts the rows that the server left out, too. */
export function ranking(key, points, total) {
  if (!points.length) return empty("Nothing in this period.");
  const highest = Math.max(...points.map((point) => point.value));
  const rank = ({ label, title, value, description }) =>
    styled(h("li", {}, h("span", { title }, label), h("span", {}, description)), { "--share": share(value, highest) });
  return [
    h("ol", { class: "ranking" }, firstOf(key, points, FIRST_RANKED, rank, refresh)),
    total > points.length && empty(`And ${count(total - points.length)} that cost less.`),
  ];
}
