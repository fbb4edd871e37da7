// Formats numbers, times and names.

import { h, styled } from "./dom.js";

export const count = (number) => number.toLocaleString("en");
export const compact = (number) => number.toLocaleString("en", { notation: "compact", maximumFractionDigits: 1 });
export const money = (dollars) => `$${dollars.toFixed(dollars > 0 && dollars < 0.1 ? 4 : 2)}`;
export const titled = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");

export function duration(seconds) {
  const [size, unit] = [
    [86400, "d"],
    [3600, "h"],
    [60, "m"],
  ].find(([each]) => seconds >= each) ?? [1, "s"];
  return `${Math.floor(seconds / size)}${unit}`;
}

export function ago(at, suffix = " ago") {
  const seconds = Date.now() / 1000 - at;
  return h(
    "time",
    { title: new Date(at * 1000).toLocaleString() },
    seconds < 60 ? (suffix ? "just now" : "now") : duration(seconds) + suffix,
  );
}

/** A time of day, with its date unless that is today. */
export function clock(at) {
  const date = new Date(at * 1000);
  const day = date.toDateString() === new Date().toDateString() ? {} : { month: "short", day: "numeric" };
  return h(
    "time",
    { title: date.toLocaleString() },
    date.toLocaleString([], { ...day, hour: "numeric", minute: "2-digit" }),
  );
}

export const badge = (status, label = titled(status)) => h("span", { class: "badge", "data-status": status }, label);

/** A name with a coloured initial. The colour is derived from the name, so it is the same everywhere. */
export function person(name) {
  const letters = [...name];
  const hue = letters.reduce((sum, letter) => (sum * 31 + letter.codePointAt(0)) % 360, 7);
  const initial = styled(h("i", { "aria-hidden": "true" }, letters[0]?.toUpperCase()), { "--hue": hue });
  return h("span", { class: "person" }, initial, h("span", {}, name));
}
