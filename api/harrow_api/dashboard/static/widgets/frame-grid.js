// Every task of a job as a coloured cell. In a large job a cell covers several, shows the one that matters most, and
// opens to a closer view.

import { h } from "../lib/dom.js";
import { number, sentence } from "../lib/format.js";
import { linkWith, taskLink } from "../lib/route.js";
import { card, muted } from "./parts.js";

const STATES = ["blocked", "ready", "active", "error", "done", "skipped", "detached"]; // by the server's digits
const MAX_LABELLED_CELLS = 400;

/** The tids that are chosen, ends included: the open task, or a stretch from it. */
export function chosenTasks({ task, through = task }) {
  return [Math.min(task, through), Math.max(task, through)];
}

function onkeydown(event) {
  const { target, currentTarget: grid } = event;
  const columns = getComputedStyle(grid).gridTemplateColumns.split(" ").length;
  const by = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
  if (!by) return;
  event.preventDefault();
  grid.children[[...grid.children].indexOf(target) + by]?.focus();
}

function section({ name, first, last, span, cells }, labels, params, labelled) {
  const [low, high] = chosenTasks(params);
  const page = span > 1 ? linkWith({ first: null, last: null }) : taskLink(null);
  const stem = page + (page.includes("?") ? "&" : "?");
  const width = labels.reduce((most, label) => Math.max(most, label.length), 3);
  function cell(digit, place) {
    const tid = first + place * span;
    const end = Math.min(last, tid + span - 1);
    const label = labels[place] ?? "";
    const title = `${name || "task"} ${span > 1 ? "from " : ""}${label}`.trim();
    const props = {
      href: span > 1 ? `${stem}first=${tid}&last=${end}` : `${stem}task=${tid}`,
      class: STATES[digit] + (tid <= high && end >= low ? " chosen" : ""),
      title: `${title}: ${STATES[digit]}`,
      "aria-label": `${title}: ${STATES[digit]}`,
      tabindex: place ? -1 : 0,
      "data-tid": span > 1 ? null : tid,
    };
    return h("a", props, labelled && label);
  }
  function onclick(event) {
    const { tid } = event.target.dataset;
    if (!(event.shiftKey && tid && params.task)) return;
    event.preventDefault();
    location.hash = linkWith({ through: tid });
  }
  const props = { key: first, class: labelled && "labelled", style: { "--digits": width }, onkeydown, onclick };
  return [h("h3", name), h("div.cells", props, [...cells].map(cell))];
}

export function gridCard({ job, grid, spooled }, labels, params) {
  const labelled = grid.reduce((sum, it) => sum + it.cells.length, 0) <= MAX_LABELLED_CELLS;
  const count = (state) => h("span", { class: state }, h("i"), `${sentence(state)} `, h("b", number(job.tasks[state])));
  const legend = h(
    "div.legend",
    params.first && h("a.button", { href: linkWith({ first: null, last: null }) }, "Show all"),
    ["done", "active", "ready", "blocked", "error"].map(count),
  );
  const sections = grid.map((it, place) => section(it, labels[place] ?? [], params, labelled));
  const span = Math.max(...grid.map((it) => it.span));
  const title = [spooled ? "Tasks" : "Frames", " ", span > 1 && muted(`${number(span)} tasks in a cell`)];
  return card(title, legend, h("div.body.sections", sections));
}
