// The buttons that act on tasks, whether one or many.

import { send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { plural, sentence } from "../lib/format.js";
import { ask, field, perform } from "./dialog.js";
import { chosenTasks } from "./frame-grid.js";
import { button } from "./parts.js";

const MAX_CHOSEN = 100000;
const ACTIONS = {
  retry: {
    past: "retried",
    states: ["error", "done", "skipped"],
    key: "r",
    warning: "It runs again from the beginning, and is stopped first if it runs now.",
  },
  skip: {
    past: "skipped",
    states: ["error", "blocked", "ready", "active"],
    key: "s",
    warning: "It counts as done, and what needs it runs without its output.",
  },
  requeue: {
    past: "requeued",
    states: ["active"],
    key: "q",
    warning: "It is stopped, and starts again from the beginning.",
  },
  kill: { past: "killed", states: ["active", "ready", "blocked"], warning: "It is stopped, and left in error." },
};

/**
 * Only the retry of failed tasks can cost no work, so only that goes without a question. What the page shows as failed
 * may be running again by now, so with `onlyFailed` the server checks.
 */
export function taskAction(job, tids, action, { onlyFailed = true, ...props } = {}) {
  const { past, warning } = ACTIONS[action];
  async function act(dependants = false) {
    const { tasks } = await send("POST", `/jobs/${job.jid}/${action}`, { tids, dependants, onlyFailed });
    return `${past} ${plural(tasks, "task")}`;
  }
  const verb = sentence(action);
  const body = [h("p", warning), field("Also the tasks that depend on it", "dependants", false)];
  const title = `${verb} ${tids.length === 1 ? `task ${tids[0]}` : plural(tids.length, "task")}?`;
  const confirm = () => ask({ title, body, verb, danger: true, submit: (form) => act(form.dependants.checked) });
  return button(verb, action === "retry" && onlyFailed ? () => perform(act) : confirm, props);
}

/** For the open task, or the stretch that is chosen from it. */
export function taskActions(job, task, params) {
  const [low, high] = chosenTasks(params);
  const tids = Array.from(
    { length: Math.min(high - low + 1 || 1, MAX_CHOSEN) },
    (_, place) => (low || task.tid) + place,
  );
  const many = tids.length > 1;
  const offered = Object.entries(ACTIONS).filter(([, { states }]) => many || states.includes(task.state));
  return h(
    "div.actions",
    many && h("b", `${plural(tids.length, "task")} chosen`),
    offered.map(([action, { key }]) =>
      taskAction(job, tids, action, { onlyFailed: !many && task.state === "error", "data-key": key }),
    ),
  );
}
