// The people who are admitted and the rooms that are in use, each with its own settings.

import { act } from "../shell/actions.js";
import { read } from "../shell/api.js";
import { refresh } from "../shell/live.js";
import { ask } from "../ui/dialog.js";
import { byId, fill, h } from "../ui/dom.js";
import { select, textInput } from "../ui/fields.js";
import { badge, compact, person } from "../ui/format.js";
import { button, empty, firstOf, item, pageHeader, paragraph, section } from "../ui/lists.js";
import { editSettings, PERSON_SETTINGS, ROOM_SETTINGS, typedValues } from "./settings.js";

const FIRST_SHOWN = 20;
const ROLES = { admin: ["triage", "Admin"], member: ["todo", "Member"], null: ["blocked", "No access"] };

export const pollSeconds = () => 10;
export const mount = (main) => main.classList.add("page");

export async function draw() {
  const [people, rooms] = await Promise.all([read("people list"), read("room list")]);
  fill(
    byId("people"),
    pageHeader("Rooms and people", button("add", "Add a person", addPerson)),
    section(
      "Rooms",
      firstOf("rooms", rooms, FIRST_SHOWN, roomItem, refresh),
      !rooms.length && empty("No room is in use. Add the bot to a group or channel, and mention it."),
    ),
    section(
      "People",
      firstOf(
        "people",
        people.toSorted((a, b) => !a.name - !b.name),
        FIRST_SHOWN,
        personItem,
        refresh,
      ),
      !people.length && empty("Nobody is named in the settings or paired."),
    ),
  );
}

const ownSettings = (settings, saved) =>
  Object.entries(typedValues(settings, saved))
    .filter(([key, value]) => value && !["role", "prompt"].includes(key))
    .map(([key, value]) => `${settings[key].label.toLowerCase()}: ${value}`);

function roomItem({ id, name, settings: saved, tokens_today }) {
  const edit = () =>
    editSettings({ title: name || id, settings: ROOM_SETTINGS, saved, family: "room", target: { room: id } });
  return item({
    title: name || id,
    facts: [name && h("code", {}, id), `${compact(tokens_today)} tokens today`, ...ownSettings(ROOM_SETTINGS, saved)],
    body: paragraph(saved.prompt, "clamped"),
    buttons: button(`edit ${id}`, "Edit", edit),
  });
}

function personItem({ id, name, role, paired, settings: saved }) {
  const edit = () =>
    editSettings({ title: name || id, settings: PERSON_SETTINGS, saved, family: "people", target: { person: id } });
  return item({
    title: name ? person(name) : id,
    state: badge(...ROLES[role]),
    facts: [name && h("code", {}, id), paired && "paired", ...ownSettings(PERSON_SETTINGS, saved)],
    buttons: [
      paired && button(`unpair ${id}`, "Unpair", () => unpair(id, name), "danger"),
      button(`edit ${id}`, "Edit", edit),
    ],
    data: saved,
  });
}

function unpair(id, name) {
  const [, platform, user] = id.match(/(.*?):(.*)/);
  return ask({
    title: "Unpair",
    note: `${name || id} loses the access that pairing gave them, and their running work is stopped.`,
    verb: "Unpair",
    danger: true,
    send: () => act("pairing revoke", { platform, user }),
  });
}

const addPerson = () =>
  ask({
    title: "Add a person",
    verb: "Add",
    fields: [
      textInput("person", "Platform and id", { required: true, placeholder: "slack:U042" }),
      select("value", "Role", { member: "Member", admin: "Admin" }),
    ],
    send: (values) => act("people set", { ...values, key: "role" }),
  });
