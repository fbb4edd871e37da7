// Draws cards and their links, so that work flows from left to right.

import { h, styled, svg } from "../ui/dom.js";
import { linkTo } from "../shell/route.js";

const [WIDTH, HEIGHT, GAP_X, GAP_Y] = [138, 50, 30, 10];

/** Puts each card one layer after the last card that it waits for. Links never form a cycle. */
function layersOf({ cards, links }) {
  const depths = new Map();
  const depthOf = (id) => {
    const parents = () => links.filter(([, child]) => child === id).map(([parent]) => depthOf(parent) + 1);
    if (!depths.has(id)) depths.set(id, Math.max(0, ...parents()));
    return depths.get(id);
  };
  const layers = [];
  for (const card of cards) (layers[depthOf(card.id)] ??= []).push(card);
  return layers;
}

export function graph(drawing, current) {
  const layers = layersOf(drawing);
  const rows = Math.max(...layers.map((layer) => layer.length));
  const places = new Map();
  layers.forEach((layer, depth) =>
    layer.forEach((card, row) =>
      places.set(card.id, [depth * (WIDTH + GAP_X), (row + (rows - layer.length) / 2) * (HEIGHT + GAP_Y)]),
    ),
  );
  const edge = ([parent, child]) => {
    const [[x1, y1], [x2, y2]] = [places.get(parent), places.get(child)];
    const [from, to, bend] = [y1 + HEIGHT / 2, y2 + HEIGHT / 2, x2 - GAP_X / 2];
    return svg("path", { d: `M${x1 + WIDTH} ${from}H${x2 - GAP_X}C${bend} ${from} ${bend} ${to} ${x2} ${to}` });
  };
  const node = (card) => {
    const [x, y] = places.get(card.id);
    const link = { href: linkTo({ card: card.id }), title: card.title, "aria-current": card.id === current && "true" };
    const state = [card.status.replace("_", " "), !card.steps && card.assignee].filter(Boolean).join(" · ");
    const box = h(
      "a",
      { ...link, "data-status": card.status, "data-key": card.id },
      h("b", {}, card.title ?? card.id),
      h("small", {}, state),
    );
    return styled(box, { left: `${x}px`, top: `${y}px`, width: `${WIDTH}px`, height: `${HEIGHT}px` });
  };
  const size = { width: layers.length * (WIDTH + GAP_X) - GAP_X, height: rows * (HEIGHT + GAP_Y) - GAP_Y };
  const edges = svg("svg", { ...size, "aria-hidden": "true" }, drawing.links.map(edge));
  return h("div", { class: "graph" }, edges, layers.flat().map(node));
}
