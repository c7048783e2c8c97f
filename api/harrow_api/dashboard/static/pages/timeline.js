// When each unfinished job is expected to start and to end.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { duration, moment, number, sentence } from "../lib/format.js";
import { linkTo } from "../lib/route.js";
import { app, now } from "../lib/state.js";
import { empty, jobsLink, muted, table, toolbar, when } from "../widgets/parts.js";

const ASK_EVERY_SECONDS = 30; // a forecast costs the server a process and some seconds
const LEAST_SPAN_SECONDS = 300;
const TICKS = [0, 0.25, 0.5, 0.75];

const latest = { asked: -Infinity, waiting: false, hurried: false, forecast: null, error: "" };

/** The first jobs of an idle farm should not take a minute to show. */
const isOvertaken = ({ forecast, hurried }) =>
  !hurried && forecast?.total === 0 && app.summary.runningTasks + app.summary.readyTasks > 0;

/** The page does not wait for the forecast; it is drawn again when one comes. */
async function load() {
  const overtaken = isOvertaken(latest);
  if (overtaken) Object.assign(latest, { asked: -Infinity, forecast: null });
  if (!latest.waiting && performance.now() - latest.asked > ASK_EVERY_SECONDS * 1000) {
    Object.assign(latest, { asked: performance.now(), waiting: true, hurried: overtaken });
    get("/forecast", { maxAge: overtaken ? 0 : 60, limit: 200 })
      .then(
        (forecast) => ({ forecast, error: "" }),
        (error) => ({ error: error.message }),
      )
      .then((outcome) => Object.assign(latest, outcome, { waiting: false }))
      .then(app.draw);
  }
  return latest;
}

function track(job, span) {
  const place = (time) => Math.min(100, Math.max(0, (100 * (time - now())) / span));
  const stretch = (kind, from, to) =>
    h("i", { class: kind, style: { left: `${place(from)}%`, width: `${place(to) - place(from)}%` } });
  const { start, earliest, finish, latest: last, deadline } = job;
  return h(
    "div.track",
    { class: job.lateBecause ? "error" : start > now() ? "ready" : "active" },
    finish !== null && [stretch("run", start ?? now(), finish), stretch("range", earliest, last)],
    deadline !== null && deadline < now() + span && stretch("deadline", deadline, deadline),
  );
}

function columns(jobs) {
  const span = 1.08 * Math.max(LEAST_SPAN_SECONDS, ...jobs.map((job) => (job.latest ?? 0) - now()));
  const scale = h(
    "div.ticks",
    TICKS.map((part) => h("span", part ? moment(now() + part * span) : "now")),
  );
  const remark = ({ lateBecause, note }) => (lateBecause ? `Late: ${lateBecause}` : sentence(note));
  const title = (job) => [
    h("a.title", { href: linkTo(`jobs/${job.jid}`), "data-row": "" }, muted(`${job.jid} `), job.name),
    h("small", { class: job.lateBecause && "alarm", title: remark(job) }, remark(job)),
  ];
  const finish = (job) =>
    job.finish === null ? muted("Unknown") : [when(job.finish), h("small", `in ${duration(job.finish - now())}`)];
  return [
    ["Job", title, "fill"],
    ["Owner", (job) => jobsLink({ owner: job.owner }, job.owner), "narrow minor"],
    [scale, (job) => track(job, span), "timeline"],
    ["Finish", finish, "narrow"],
    ["Range", (job) => job.finish !== null && muted(`${moment(job.earliest)} – ${moment(job.latest)}`), "narrow least"],
    ["Deadline", (job) => job.deadline !== null && when(job.deadline), "narrow minor"],
  ];
}

function content({ forecast, error }) {
  if (!forecast)
    return error ? empty("There is no forecast", error) : empty("Forecasting", "the scheduler is being run ahead.");
  const { jobs, total } = forecast;
  if (!jobs.length) return empty("Nothing to forecast", "no job is running or waiting.");
  return [
    table(columns(jobs), jobs, (job) => ({ key: job.jid })),
    total > jobs.length &&
      h("p.body.muted", `These are the first ${number(jobs.length)} of ${number(total)} to finish.`),
    error && h("p.body.alarm", `This forecast is from ${moment(forecast.time)}: ${error}`),
  ];
}

const view = (data) => [
  toolbar(
    "Timeline",
    data.forecast?.total > 0 && muted("A thin line is the range of the finish, and a mark is the deadline."),
  ),
  h("section.card", content(data)),
];

export default { title: () => "Timeline", load, view };
