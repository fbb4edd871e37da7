// The parts of a view that lists things: its heading, its sections, and their rows and buttons.

import { h } from "./dom.js";
import { count } from "./format.js";

export const pageHeader = (title, ...tools) =>
  h("header", {}, h("h2", { tabindex: -1, "data-key": "heading" }, title), tools);

export const empty = (text) => h("p", { class: "empty" }, text);

export const paragraph = (text, kind = "") => text && h("p", { class: `paragraph ${kind}`, dir: "auto" }, text);

export const section = (title, ...rows) =>
  h("section", { class: "rows", "aria-label": title }, h("h3", {}, title), h("div", {}, rows));

/**
 * One row. `fill` keeps a row whose markup is unchanged, with its old handlers, so pass as `data` whatever they use
 * that the row does not show.
 */
export const item = ({ title, state, facts = [], body, buttons = [], data }) =>
  h(
    "article",
    { class: "item", "data-item": data && JSON.stringify(data) },
    h(
      "div",
      {},
      h("h4", {}, h("span", { dir: "auto" }, title), state),
      h(
        "p",
        { class: "facts" },
        facts.filter(Boolean).map((fact) => h("span", {}, fact)),
      ),
      body,
    ),
    h("div", { class: "buttons" }, buttons),
  );

/** The class of a button, by the tone that the server gives it. */
export const BUTTON_KINDS = { good: "primary", danger: "danger" };

/** A button that ignores the second click of a double click, since another row may have moved under it by then. */
export const button = (key, label, act, kind = null) =>
  h("button", { class: kind, "data-key": key, onclick: (event) => event.detail < 2 && act() }, label);

const expanded = new Set();

/** Renders the first `most` of `all`, and a button that shows the rest. `key` names the list. */
export function firstOf(key, all, most, render, redraw) {
  if (all.length <= most || expanded.has(key)) return all.map(render);
  function expand() {
    expanded.add(key);
    redraw();
  }
  return [all.slice(0, most).map(render), button(key, `Show all ${count(all.length)}`, expand, "more")];
}
