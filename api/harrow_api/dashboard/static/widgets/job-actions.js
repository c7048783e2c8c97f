// The buttons that act on whole jobs, whether one or many.

import { namesOf, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { plural, sentence } from "../lib/format.js";
import { ask, field, perform, toast } from "./dialog.js";
import { button } from "./parts.js";

const MAX_REFUSALS_SHOWN = 3;
const WARNINGS = {
  skip: "Failed tasks count as done, and what needs them runs without their output.",
  requeue: "Running tasks are stopped, and start again from the beginning.",
  kill: "Running tasks are stopped and left in error. Nothing more starts until you resume.",
  delete: "Running tasks are stopped. Until it is purged, “harrow undelete” brings a job back with its logs.",
};

async function actOn(jobs, matching, action, past, spec) {
  const { items } = await send("POST", "/bulk", { jobs: jobs.map((job) => job.jid), matching, action, spec });
  const refused = items.filter((it) => it.error);
  const causes = [...new Set(refused.map((it) => it.error))].slice(0, MAX_REFUSALS_SHOWN).join(". ");
  if (refused.length === items.length) throw new Error(causes);
  if (refused.length) toast(`${plural(refused.length, "job")} refused: ${causes}`, "error");
  const count = plural(items.length - refused.length, "job");
  if (items.every((it) => it.tasks === null)) return `${past} ${count}`;
  const tasks = items.reduce((sum, it) => sum + it.tasks, 0);
  return `${past} ${plural(tasks, "task")} in ${count}`;
}

/** `matching` is the filter by which the jobs were chosen. One that has left it meanwhile is spared. */
export function jobActions(jobs, afterDelete, matching) {
  const bulk = (...what) => actOn(jobs, matching, ...what);
  const subject = jobs.length === 1 ? `job ${jobs[0].jid}` : plural(jobs.length, "job");
  const any = (state) => jobs.some((job) => job.tasks[state]);
  const direct = (action, past) => () => perform(() => bulk(action, past));
  const confirmed = (action, past, after) => () =>
    ask({
      title: `${sentence(action)} ${subject}?`,
      body: h("p", WARNINGS[action]),
      verb: sentence(action),
      danger: true,
      submit: () => bulk(action, past).then((words) => (after?.(), words)),
    });
  const edit = (label, name, options) =>
    ask({
      title: `${label} of ${subject}`,
      body: field(label, name, jobs[0][name], { options, required: true }),
      verb: "Set",
      submit: (form) => bulk("edit", `set the ${name} of`, { [name]: options ? form[name].value : +form[name].value }),
    });
  const choose = (label, name) => () =>
    namesOf(`${name}s`).then(
      (names) => edit(label, name, names),
      (error) => toast(error.message, "error"),
    );
  const mayPause = jobs.some((job) => !job.paused && job.ended === null);
  return h(
    "div.actions",
    mayPause && button("Pause", direct("pause", "paused"), { "data-key": "p" }),
    jobs.some((job) => job.paused) && button("Resume", direct("resume", "resumed"), { "data-key": "u" }),
    button("Retry failed", direct("retry", "retried"), { "data-key": "r", disabled: !any("error") }),
    button("Skip failed", confirmed("skip", "skipped"), { "data-key": "s", disabled: !any("error") }),
    button("Requeue", confirmed("requeue", "requeued"), { "data-key": "q", disabled: !any("active") }),
    button("Priority…", () => edit("Priority", "priority")),
    button("Tier…", choose("Tier", "tier")),
    button("Pool…", choose("Pool", "pool")),
    button("Kill", confirmed("kill", "killed"), { class: "risky", disabled: !any("active") }),
    button("Delete", confirmed("delete", "deleted", afterDelete), { class: "risky" }),
  );
}
