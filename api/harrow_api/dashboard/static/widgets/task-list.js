// A job's tasks as a table, with the last attempt at each.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { taskLink } from "../lib/route.js";
import { badge, chooser, empty, memoryTaken, muted, pager, table, timeTaken } from "./parts.js";

const COLUMNS = [
  ["Tid", (task) => muted(task.tid), "narrow number"],
  [
    "Task",
    (task) => [
      h("a.title", { href: taskLink(task.tid), "data-row": "" }, task.title),
      task.state === "error" && h("small", task.reason),
    ],
    "fill",
  ],
  ["State", (task) => badge(task.state), "narrow"],
  ["Attempts", (task) => task.attempts || "", "narrow number minor"],
  ["Blade", ({ last }) => last?.blade, "narrow minor"],
  ["Time", ({ last }) => last && timeTaken(last), "narrow number"],
  ["Memory", ({ last }) => last && memoryTaken(last), "narrow number minor"],
];

export default {
  label: "Tasks",
  load: (job, { state, after }) => get(`${job}/tasks`, { state, after, limit: 50 }),
  view: ({ items, next }, overview, params) => [
    h("div.body", chooser(params, "state", ["error", "active", "ready", "blocked", "done", "skipped"])),
    items.length
      ? table(COLUMNS, items, (task) => ({ key: task.tid, class: task.tid === +params.task && "selected" }))
      : empty("No such tasks", "none is in that state."),
    pager(params, next, ""),
  ],
};
