// A job's steps, left to right in the order in which they can run.

import { h } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { linkWith } from "../lib/route.js";
import { card, muted, progressBar } from "./parts.js";

const [WIDTH, HEIGHT, COLUMN_GAP, ROW_GAP] = [146, 56, 32, 14];
const pixels = (sizes) => Object.fromEntries(Object.entries(sizes).map(([name, size]) => [name, `${size}px`]));

/** Each step stands one column to the right of the furthest that it needs. */
function layOut(steps) {
  const named = new Map(steps.map((step) => [step.name, step]));
  const places = new Map();
  const rows = [];
  function place(step) {
    if (!places.has(step.name)) {
      const needs = step.needs.filter(([name]) => named.has(name)).map(([name]) => place(named.get(name)));
      const column = Math.max(-1, ...needs.map((it) => it.column)) + 1;
      const row = (rows[column] = (rows[column] ?? -1) + 1);
      places.set(step.name, { column, left: column * (WIDTH + COLUMN_GAP), top: row * (HEIGHT + ROW_GAP) });
    }
    return places.get(step.name);
  }
  steps.forEach(place);
  return {
    places,
    width: rows.length * (WIDTH + COLUMN_GAP) - COLUMN_GAP,
    height: Math.max(...rows) * (HEIGHT + ROW_GAP) + HEIGHT,
  };
}

function edge(from, to, byFrame) {
  const [x, y, endY] = [from.left + WIDTH, from.top + HEIGHT / 2, to.top + HEIGHT / 2];
  const bend = to.left - COLUMN_GAP;
  // An edge that passes a column runs in the gap below its own row, not behind the steps in it.
  const lane = y + (HEIGHT + ROW_GAP) / 2;
  const curve = (x0, y0, y1) => `C${x0 + COLUMN_GAP / 2} ${y0} ${x0 + COLUMN_GAP / 2} ${y1} ${x0 + COLUMN_GAP} ${y1}`;
  const way = bend > x ? `${curve(x, y, lane)}H${bend}${curve(bend, lane, endY)}` : curve(x, y, endY);
  return h("path", { d: `M${x} ${y}${way}`, class: byFrame && "by-frame" });
}

export function stepGraph({ steps, stepsOmitted }) {
  const { places, width, height } = layOut(steps);
  function node({ name, first, last, frames, tasks }) {
    const { left, top } = places.get(name);
    const counts = { ...tasks, done: tasks.done + tasks.skipped, total: last - first + 1 };
    return h(
      "a.step",
      {
        href: linkWith({ first, last }),
        title: `${name} ${frames ?? ""}`,
        style: pixels({ left, top, width: WIDTH, height: HEIGHT }),
      },
      h("div", h("b", name), muted(`${number(counts.done)}/${number(counts.total)}`)),
      progressBar(counts),
    );
  }
  const edges = steps.flatMap((step) =>
    step.needs.map(([name, byFrame]) => places.has(name) && edge(places.get(name), places.get(step.name), byFrame)),
  );
  const note = stepsOmitted ? `${number(stepsOmitted)} more steps are not drawn` : "A dashed line waits frame by frame";
  const graph = h(
    "div.graph",
    { style: pixels({ width, height }) },
    h("svg", { width, height }, edges),
    steps.map(node),
  );
  return card("Steps", h("small", note), h("div.body.scrolls", graph));
}
