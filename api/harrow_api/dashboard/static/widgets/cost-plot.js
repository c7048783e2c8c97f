// Time and memory for each frame of a step. A bar leads to its task.

import { list } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, duration, number } from "../lib/format.js";
import { linkWith, setParams, taskLink } from "../lib/route.js";
import { chart } from "./chart.js";
import { empty, muted } from "./parts.js";

const stepOf = ({ steps }, params) =>
  steps.find((it) => it.name === params.step) ?? steps.find((it) => it.last > it.first) ?? steps[0];

function plot(points, title, field, format, units, note) {
  const [start, end] = [points[0].first, points.at(-1).last];
  const most = Math.max(...points.map((it) => it[field]));
  const across = (tasks) => `${(100 * tasks) / (end - start + 1)}%`;
  function bar(point, height) {
    const { first, last } = point;
    const subject = last > first ? `${number(last - first + 1)} tasks from ${point.title}, at most` : `${point.title}:`;
    return h("a.column", {
      href: last > first ? linkWith({ first, last }) : taskLink(first),
      title: `${subject} ${format(point[field] ?? 0)}`,
      tabindex: -1,
      class: field,
      style: {
        left: across(first - start),
        width: across(last - first + 1),
        "--height": `${height(point[field] ?? 0)}%`,
      },
    });
  }
  const labels = [...new Set([points[0].title, points.at(-1).title])];
  return chart({
    title,
    note: muted(`${note}most ${format(most)}`),
    most,
    units,
    format,
    labels,
    draw: (height) => points.map((it) => bar(it, height)),
  });
}

function view(points, overview, params) {
  const chosen = stepOf(overview, params);
  const options = overview.steps.map((step) => h("option", { value: step.name, selected: step === chosen }, step.name));
  const mean = points.reduce((sum, it) => sum + it.seconds, 0) / points.length;
  return h(
    "div.body",
    options.length > 1 &&
      h("select", { "aria-label": "Step", onchange: ({ target }) => setParams({ step: target.value }) }, options),
    points.length
      ? h(
          "div.charts",
          plot(points, "Time", "mostSeconds", duration, [1, 60, 3600], `mean ${duration(mean)}, `),
          points.some((it) => it.peakMemory) &&
            plot(points, "Peak memory", "peakMemory", bytes, [2, 2 ** 10, 2 ** 20, 2 ** 30], ""),
        )
      : empty("Nothing has finished yet", "each task appears here when it succeeds."),
  );
}

export default {
  label: "Time and memory",
  load: (job, params, overview) => list(`${job}/costs`, { step: stepOf(overview, params)?.name }),
  view,
};
