// Failed tasks, grouped by cause.

import { h } from "../lib/dom.js";
import { number, plural, sentence } from "../lib/format.js";
import { taskLink } from "../lib/route.js";
import { mayChange } from "../lib/state.js";
import { card, muted } from "./parts.js";
import { taskAction } from "./task-actions.js";

const MAX_CAUSES_SHOWN = 10;
const MAX_TASKS_SHOWN = 8;

function whereFailed(hosts) {
  const names = Object.keys(hosts);
  if (names.length > 3) return `on ${number(names.length)} hosts`;
  return names.length ? `on ${names.join(", ")}` : "";
}

function cause(job, { reason, line, tids, titles, hosts }) {
  const shown = titles.slice(0, MAX_TASKS_SHOWN);
  return h(
    "li",
    h("b.count", number(tids.length)),
    h(
      "div",
      h("div", h("b", sentence(reason)), " ", muted(whereFailed(hosts))),
      line && h("code", line),
      h(
        "div.chips",
        shown.map((title, place) => h("span.chip", h("a", { href: taskLink(tids[place]) }, title))),
        tids.length > shown.length && muted(`and ${number(tids.length - shown.length)} more`),
      ),
    ),
    mayChange(job) && h("div.actions", taskAction(job, tids, "retry"), taskAction(job, tids, "skip")),
  );
}

export function causesCard(job, { causes, unexamined }, params) {
  const failed = causes.flatMap((it) => it.tids).sort((a, b) => a - b);
  const next = failed.find((tid) => tid > params.task) ?? failed[0];
  const others = causes.slice(MAX_CAUSES_SHOWN).reduce((sum, it) => sum + it.tids.length, unexamined);
  return card(
    "Errors",
    h("a.button", { href: taskLink(next), "data-key": "e" }, "Next failed task"),
    h(
      "ul.causes",
      causes.slice(0, MAX_CAUSES_SHOWN).map((it) => cause(job, it)),
    ),
    others > 0 && h("p.body.muted", `The Tasks tab lists ${plural(others, "more failed task")}.`),
  );
}
