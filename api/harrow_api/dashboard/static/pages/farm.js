// Use over time, the tiers, and what people have changed.

import { list } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { moment, number, percent } from "../lib/format.js";
import { linkWith } from "../lib/route.js";
import { app } from "../lib/state.js";
import { chart } from "../widgets/chart.js";
import { field } from "../widgets/dialog.js";
import { badge, card, eventsTable, jobsLink, muted, table, tabs, toolbar } from "../widgets/parts.js";
import { addButton, editButton, pauseButton, removeButton } from "../widgets/resources.js";

const PERIODS = { "15 min": 900, Hour: 3600, "12 hours": 12 * 3600, Day: 86400, Week: 7 * 86400 };

const periodOf = (params) => +params.seconds || PERIODS.Hour;
const tierFields = ({ priority }) => field("Priority", "priority", priority, { hint: "A higher tier runs first." });

async function load({ params }) {
  const [samples, tiers, events] = await Promise.all([
    list("/usage", { seconds: periodOf(params), points: 120 }),
    list("/tiers"),
    list("/events", { limit: 30 }),
  ]);
  return { samples, tiers: tiers.sort((a, b) => b.spec.priority - a.spec.priority), events };
}

/** Each series is [field, label, class]. */
function plot(samples, title, series) {
  const describe = (sample) =>
    `${moment(sample.time)}: ${series.map(([name, label]) => `${number(sample[name])} ${label}`).join(", ")}`;
  const area = (height, [name, , tone]) =>
    h("path", {
      class: tone,
      d: `M0 100${samples.map((it, place) => `V${100 - height(it[name])}H${place + 1}`).join("")}V100`,
    });
  const draw = (height) =>
    h(
      "svg",
      {
        viewBox: `0 0 ${samples.length} 100`,
        preserveAspectRatio: "none",
        role: "img",
        "aria-label": describe(samples.at(-1)),
      },
      series.map((one) => area(height, one)),
      samples.map((it, x) => h("rect", { x, width: 1, height: 100 }, h("title", describe(it)))),
    );
  return chart({
    title,
    note: h(
      "span.legend",
      series.map(([, label, tone]) => h("span", { class: tone }, h("i"), label)),
    ),
    most: Math.max(10, ...samples.flatMap((it) => series.map(([name]) => it[name]))),
    format: number,
    labels: [moment(samples[0].time), moment(samples[samples.length >> 1].time), "now"],
    draw,
  });
}

function view({ samples, tiers, events }, { params }) {
  const { slots, busySlots, blades, runningTasks, readyTasks } = app.summary;
  const tile = (label, value, href, note) => h("a.tile.card", { href }, muted(label), h("b", value), h("small", note));
  const periods = Object.entries(PERIODS).map(([label, seconds]) => [
    label,
    linkWith({ seconds }),
    seconds === periodOf(params),
  ]);
  const warning = "Its jobs wait until they are moved to another tier. A built-in tier goes back to its defaults.";
  const columns = [
    [
      "Tier",
      ({ metadata: { name }, spec }) => [h("b", jobsLink({ tier: name }, name)), " ", spec.paused && badge("paused")],
    ],
    ["Priority", (it) => it.spec.priority, "narrow number"],
    ["Jobs", (it) => number(it.status.jobs), "narrow number minor"],
    ["Active", (it) => number(it.status.runningTasks), "narrow number minor"],
    ["", (it) => h("div.actions", pauseButton(it), editButton(it, tierFields), removeButton(it, warning)), "narrow"],
  ];
  return [
    toolbar("Farm"),
    h(
      "div.tiles",
      tile(
        "Use",
        slots ? percent(busySlots / slots) : "–",
        "#/blades",
        `${number(busySlots)} of ${number(slots)} slots`,
      ),
      tile("Blades", number(blades), "#/blades", "at work or waiting for it"),
      tile("Running", number(runningTasks), "#/jobs?phase=Running", "tasks"),
      tile("Ready", number(readyTasks), "#/jobs?phase=Pending,Running", "tasks wait for their turn"),
    ),
    card(
      "Use over time",
      tabs(periods),
      h(
        "div.body.charts",
        plot(samples, "Slots", [
          ["slots", "in all", "blocked"],
          ["busySlots", "busy", "active"],
        ]),
        plot(samples, "Queue", [["readyTasks", "ready tasks", "ready"]]),
      ),
    ),
    h(
      "div.pair",
      card(
        "Tiers",
        addButton("Tier", tierFields({ priority: 50 })),
        table(columns, tiers, (it) => ({ key: it.metadata.name })),
      ),
      card("Recent changes", null, h("div.capped", eventsTable(events))),
    ),
  ];
}

export default { title: () => "Farm", load, view };
