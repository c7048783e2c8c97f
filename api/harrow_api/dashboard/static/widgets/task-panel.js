// The open task: its attempts, its commands and its log.

import { h } from "../lib/dom.js";
import { commandLine, sentence } from "../lib/format.js";
import { linkTo, taskLink } from "../lib/route.js";
import { mayChange } from "../lib/state.js";
import "./log.js";
import { badge, memoryTaken, meter, muted, table, timeTaken, when } from "./parts.js";
import { taskActions } from "./task-actions.js";
import { picture } from "./thumbnails.js";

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
      mayChange(job) && taskActions(job, task, params),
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
