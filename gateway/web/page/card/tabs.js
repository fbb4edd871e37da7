// A card's runs, its log and its files.

import { attachment, readBoard } from "../board/api.js";
import { Unreachable } from "../shell/api.js";
import { download, h } from "../ui/dom.js";
import { badge, compact, duration } from "../ui/format.js";
import { empty, paragraph } from "../ui/lists.js";
import { entry, labelOf } from "./history.js";

const LOG_BYTES = 64 * 1024;

export function runs(detail) {
  const run = (each) => {
    const took = each.ended_at && `took ${duration(each.ended_at - each.started_at)}`;
    const facts = [` #${each.id}`, each.profile, took].filter(Boolean).join(" · ");
    const title = h("span", {}, badge(each.status, labelOf(each.status)), facts);
    const metadata = each.metadata && h("pre", { class: "block" }, JSON.stringify(each.metadata, null, 2));
    return entry(title, each.started_at, paragraph(each.summary), paragraph(each.error, "reason"), metadata);
  };
  return detail.runs.length ? detail.runs.toReversed().map(run) : empty("No worker has taken this card.");
}

// One element serves every update, so that it keeps its scroll position.
const logText = h("pre");
const logFrame = h("div", { class: "block log", tabindex: 0, role: "group", "aria-label": "Log" }, logText);

export async function log({ task }) {
  try {
    const { log: text } = await readBoard("log", { card: task.id, tail: LOG_BYTES });
    if (logText.textContent !== text) logText.textContent = text;
    return logFrame;
  } catch (error) {
    if (error instanceof Unreachable) throw error;
    return empty(error.message);
  }
}

export function files(detail) {
  const save = async (file) => download(await attachment(file), file.filename);
  const row = (file) => {
    const button = h("button", { class: "file", "data-key": file.id, onclick: () => save(file) }, file.filename);
    return entry(h("span", {}, button, ` ${compact(file.size)} bytes`), file.created_at);
  };
  return detail.files.length ? detail.files.map(row) : empty("No files.");
}
