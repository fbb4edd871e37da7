// The labelled fields of a form.

import { h } from "./dom.js";

export const field = (label, control) => h("label", {}, h("span", {}, label), control);

export const textInput = (name, label, more = {}) => field(label, h("input", { name, autocomplete: "off", ...more }));

export const textArea = (name, label, { value, ...more } = {}) =>
  field(label, h("textarea", { name, rows: 4, ...more }, value));

export function select(name, label, labels, chosen) {
  const options = Object.entries(labels).map(([value, text]) =>
    h("option", { value, selected: value === chosen }, text),
  );
  return field(label, h("select", { name }, options));
}

export const checkbox = (name, label) => h("label", { class: "check" }, h("input", { type: "checkbox", name }), label);

export const row = (...fields) => h("div", { class: "row" }, fields);
