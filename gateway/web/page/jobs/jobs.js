// Scheduled jobs. A member sees their own.

import { act, firstLine } from "../shell/actions.js";
import { read } from "../shell/api.js";
import { refresh } from "../shell/live.js";
import { ask } from "../ui/dialog.js";
import { byId, fill, h } from "../ui/dom.js";
import { row, textArea, textInput } from "../ui/fields.js";
import { ago, badge, clock } from "../ui/format.js";
import { button, empty, firstOf, item, pageHeader, paragraph, section } from "../ui/lists.js";

const FIRST_SHOWN = 50;
const MAX_TITLE_LENGTH = 120;
const STATES = { scheduled: "Scheduled", paused: "Paused", completed: "Completed" };
const LAST_RUNS = {
  running: ["running", "Running"],
  ok: ["done", "Succeeded"],
  stopped: ["todo", "Stopped"],
  error: ["blocked", "Failed"],
};

let isAdmin;

export function mount(main, { me }) {
  main.classList.add("page");
  isAdmin = me.admin;
}

export async function draw() {
  const [jobs, status] = await Promise.all([read("cron list", { all_: true }), read("cron status")]);
  const byState = Object.groupBy(jobs, (job) => job.state);
  fill(
    byId("jobs"),
    pageHeader("Jobs", isAdmin && button("new", "New job", newJob, "primary")),
    jobs.length && !status.running && h("p", { class: "notice" }, "The gateway is not running, so no job runs."),
    Object.entries(STATES).map(
      ([state, title]) =>
        byState[state] && section(title, firstOf(`jobs ${state}`, byState[state], FIRST_SHOWN, jobItem, refresh)),
    ),
    !jobs.length && empty("There are no jobs. To make one, ask the agent to do something later or on a schedule."),
  );
}

function lastRun(job) {
  if (job.awaits_approval) return h("a", { href: "#view=waiting" }, badge("blocked", "Needs an approval"));
  if (job.last_delivery === "failed") return badge("blocked", "Not delivered");
  return job.last_status && badge(...LAST_RUNS[job.last_status]);
}

function jobItem(job) {
  const isNamed = !(job.name.endsWith("…") || job.name === job.prompt); // a job with no name is called by its prompt
  const seconds = (iso) => Date.parse(iso) / 1000;
  const command = (name, label) =>
    button(`${name} ${job.id}`, label, () => act(`cron ${name}`, { job: job.id }, firstLine));
  return item({
    title: isNamed ? job.name : job.prompt.slice(0, MAX_TITLE_LENGTH),
    state: lastRun(job),
    facts: [
      h("code", {}, job.schedule),
      job.next_run_at && ["next ", clock(seconds(job.next_run_at))],
      job.last_run_at && ["last run ", ago(seconds(job.last_run_at))],
      job.repeat.times && `${job.repeat.completed} of ${job.repeat.times} runs`,
      job.deliver === "local" ? "not sent to a chat" : `to ${job.deliver}`,
      isAdmin && `for ${job.owner}`,
    ],
    body: [
      (isNamed || job.prompt.length > MAX_TITLE_LENGTH) && paragraph(job.prompt, "clamped"),
      paragraph(job.last_error || job.last_delivery_error, "reason"),
    ],
    buttons: [
      command("run", "Run now"),
      job.state === "scheduled" && command("pause", "Pause"),
      job.state === "paused" && command("resume", "Resume"),
      button(`edit ${job.id}`, "Edit", () => editJob(job)),
      button(`remove ${job.id}`, "Remove", () => removeJob(job), "danger"),
    ],
  });
}

const jobFields = (job = {}) => [
  textInput("name", "Name", { value: job.name }),
  textArea("prompt", "What to do", { value: job.prompt, required: !job.id }),
  row(
    textInput("schedule", "When", { value: job.schedule, required: true, placeholder: "every 2h, or 0 9 * * 1-5" }),
    isAdmin &&
      textInput("deliver", "Deliver to", { value: job.deliver, required: true, placeholder: "slack:C042, or local" }),
  ),
];

const newJob = () =>
  ask({
    title: "New job",
    verb: "Schedule",
    fields: jobFields(),
    send: (values) => act("cron create", values, firstLine),
  });

function editJob(job) {
  function send(values) {
    const edited = Object.entries({ name: "", prompt: "", ...values }).filter(([key, value]) => value !== job[key]);
    return act("cron edit", { job: job.id, ...Object.fromEntries(edited) }, firstLine);
  }
  return ask({ title: "Edit the job", verb: "Save", fields: jobFields(job), send });
}

const removeJob = (job) =>
  ask({
    title: "Remove the job",
    note: `This deletes “${job.name}”, and stops it if it is running.`,
    verb: "Remove",
    danger: true,
    send: () => act("cron remove", { job: job.id }),
  });
