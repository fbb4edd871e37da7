// The settings of one room or one person: how each is written, and the form that changes them.

import { act } from "../shell/actions.js";
import { ask } from "../ui/dialog.js";
import { select, textArea, textInput } from "../ui/fields.js";

const list = (names) => names && (names.join(", ") || "none");

// Each key is one that `room set` or `people set` takes. `typed` gives its saved value as that command reads it.
const toolsets = { label: "Toolsets", hint: "web, file; or none", typed: (saved) => list(saved.toolsets) };
const budget = {
  label: "Daily budget",
  hint: "$5, or a number of tokens",
  typed: ({ budget }) => (budget?.dollars != null ? `$${budget.dollars}` : budget?.tokens),
};

export const PERSON_SETTINGS = {
  role: {
    label: "Role",
    options: { "": "As the allowlists or pairing say", admin: "Admin", member: "Member", blocked: "Blocked" },
    typed: (saved) => saved.role,
  },
  toolsets,
  budget,
  timezone: { label: "Time zone", hint: "Europe/Berlin", typed: (saved) => saved.timezone },
};

export const ROOM_SETTINGS = {
  profile: { label: "Profile", typed: (saved) => saved.profile },
  model: { label: "Model", typed: (saved) => [saved.provider, saved.model].filter(Boolean).join(":") },
  prompt: { label: "Further instructions", multiline: true, typed: (saved) => saved.prompt },
  toolsets,
  budget,
  folders: { label: "Folders", hint: "Full paths, with commas", typed: (saved) => list(saved.folders) },
  "read-only-folders": { label: "Read-only folders", typed: (saved) => list(saved.read_only_folders) },
  "history-days": { label: "Days of kept history", typed: (saved) => saved.history_days },
};

export const typedValues = (settings, saved) =>
  Object.fromEntries(Object.entries(settings).map(([key, { typed }]) => [key, String(typed(saved) ?? "")]));

function settingField(key, { label, hint, options, multiline }, value) {
  if (options) return select(key, label, options, value);
  return (multiline ? textArea : textInput)(key, label, { value, placeholder: hint });
}

/** Runs `FAMILY set` or `FAMILY unset` for each changed field. `target` names the room or person to those commands. */
export function editSettings({ title, settings, saved, family, target }) {
  const current = typedValues(settings, saved);
  async function send(values) {
    const changed = Object.keys(settings).filter((key) => (values[key] ?? "") !== current[key]);
    if (!changed.length) throw new Error("Nothing has been changed.");
    for (const key of changed) {
      const value = values[key];
      await act(`${family} ${value ? "set" : "unset"}`, { ...target, key, value }).catch((error) => {
        const earlier = key === changed[0] ? "" : " The changes above it were saved.";
        throw new Error(`${settings[key].label}: ${error.message}${earlier}`);
      });
      current[key] = value ?? "";
    }
  }
  const fields = Object.entries(settings).map(([key, setting]) => settingField(key, setting, current[key]));
  return ask({ title, note: "An empty field leaves the usual setting in force.", verb: "Save", fields, send });
}
