// The open task: its attempts, its commands and its log.

import { send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { commandLine, plural, sentence } from "../lib/format.js";
import { linkTo } from "../lib/route.js";
import { mayChange } from "../lib/state.js";
import { ask, field, perform } from "./dialog.js";
import { chosenTasks, taskLink } from "./frame-grid.js";
import "./log.js";
import { badge, button, meter, muted, table, when } from "./parts.js";
import { memoryTaken, timeTaken } from "./task-list.js";
import { picture } from "./thumbnails.js";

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

const ATTEMPT_COLUMNS = [
  ["#", (it) => muted(it.number), "narrow number"],
  [
    "Outcome",
    (it) => [badge(it.outcome), it.outcome !== "succeeded" && it.reason && h("small", { title: it.reason }, it.reason)],
    "fill",
  ],
  [
    "Blade",
    (it) => h("a.quiet", { href: linkTo("blades", { search: it.blade }), title: `On host ${it.host}` }, it.blade),
    "narrow",
  ],
  ["Started", (it) => when(it.started), "narrow minor"],
  ["Time", timeTaken, "narrow number"],
  ["Memory", memoryTaken, "narrow number minor"],
];

function actions(job, task, params) {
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

function needs(task) {
  const link = ([first, last]) => [" ", h("a", { href: taskLink(first) }, last > first ? `${first}–${last}` : first)];
  return task.state === "blocked" && task.needs.length > 0 && [":", task.needs.slice(0, 20).map(link)];
}

export function taskPanel(job, task, params) {
  const waits = ["blocked", "ready"].includes(task.state) || task.reason !== task.last?.reason;
  return h(
    "aside.card.task",
    { "aria-label": "Task" },
    h(
      "header",
      h("h2", task.title, " ", muted(`task ${task.tid}`)),
      badge(task.state),
      mayChange(job) && actions(job, task, params),
      h("a.button.plain", { href: taskLink(null), "aria-label": "Close the task", "data-key": "Escape" }, "×"),
    ),
    h(
      "div.details",
      h(
        "div.body",
        waits && task.reason && h("p", sentence(task.reason), needs(task)),
        task.state === "active" &&
          task.progress > 0 &&
          h("div.progress", meter(task.progress / 100), `${task.progress}%`),
        task.images.length > 0 && h("div.pictures", task.images.map(picture)),
        task.commands.map((argv) => h("code.command", commandLine(argv))),
      ),
      task.history.length > 0 && table(ATTEMPT_COLUMNS, task.history.toReversed()),
    ),
    h("task-log", {
      key: task.log,
      src: task.log,
      "data-version": task.state === "active" ? null : `${task.state} ${task.attempts}`,
    }),
  );
}
