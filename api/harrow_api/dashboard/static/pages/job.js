// One job: why it waits, what failed, its frames, and the task that is open.

import { get, list, path, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { number, sentence } from "../lib/format.js";
import { linkWith } from "../lib/route.js";
import { mayChange } from "../lib/state.js";
import { causesCard } from "../widgets/causes.js";
import costPlot from "../widgets/cost-plot.js";
import { perform } from "../widgets/dialog.js";
import { gridCard } from "../widgets/frame-grid.js";
import { jobActions } from "../widgets/job-actions.js";
import {
  badge,
  button,
  eventsTable,
  finishTime,
  jobsLink,
  progressBar,
  tabs,
  timeTaken,
  when,
} from "../widgets/parts.js";
import { stepGraph } from "../widgets/step-graph.js";
import taskList from "../widgets/task-list.js";
import { taskPanel } from "../widgets/task-panel.js";
import taskTree from "../widgets/task-tree.js";
import thumbnails from "../widgets/thumbnails.js";

// A tab is {label, load(the job's API path, params, overview), view(data, overview, params)}.
const TABS = {
  tree: taskTree,
  pictures: thumbnails,
  costs: costPlot,
  tasks: taskList,
  history: { label: "History", load: (job) => list(`${job}/events`, { limit: 200 }), view: eventsTable },
  spec: { label: "Spec", load: (job) => get(job), view: ({ spec }) => h("pre.spec", JSON.stringify(spec, null, 2)) },
};

function tabsOf({ spooled, pictured }) {
  return Object.keys(TABS).filter((name) => ({ tree: spooled, pictures: pictured })[name] ?? true);
}

/** A link to a task that is not there still shows the job. */
function keepRefusal(error) {
  if (error.status === 404 || error.status === 422) return { refusal: error.message };
  throw error;
}

async function load({ id, params }, previous) {
  const base = path`/jobs/${id}`;
  const { first, last } = params;
  const extent = (overview) => `${first}-${last}/${overview?.grid.map((it) => [it.last, it.span])}`;
  const labelled = previous?.extent === extent(previous?.overview);
  const [overview, task] = await Promise.all([
    get(`${base}/overview`, { first, last, labels: !labelled }),
    params.task && get(base + path`/tasks/${params.task}`).catch(keepRefusal),
  ]);
  const labels = labelled ? previous.labels : overview.grid.map((it) => it.labels);
  const tab = tabsOf(overview).find((name) => name === params.tab) ?? tabsOf(overview)[0];
  const [errors, tabData] = await Promise.all([
    (overview.job.tasks.error > 0 || overview.job.phase === "Failed") && get(`${base}/errors`),
    TABS[tab].load(base, params, overview),
  ]);
  // If the job has grown meanwhile, the labels are asked for again next time.
  const current = !labelled || previous.extent === extent(overview);
  return { overview, labels: current ? labels : [], extent: current && extent(overview), task, errors, tab, tabData };
}

function facts(job) {
  const filter = (name) => jobsLink({ [name]: job[name] }, job[name]);
  const known = {
    Owner: filter("owner"),
    Tier: filter("tier"),
    Priority: String(job.priority),
    Pool: filter("pool"),
    Branch: filter("branch"),
    Submitted: when(job.submitted),
    Elapsed: timeTaken(job),
    [job.ended ? "Ended" : "Finish"]: finishTime(job),
    Deadline: job.deadline && when(job.deadline),
    Done: `${number(job.tasks.done)} of ${number(job.tasks.total)}`,
  };
  return h(
    "dl.inline",
    Object.entries(known).map(([name, value]) => value && h("div", h("dt", name), h("dd", value))),
  );
}

function why({ job, obstacles, conditions }) {
  const failure = conditions.find((it) => it.type === "Failed" && it.reason !== "TasksFailed");
  const reasons = obstacles.filter((it) => it.reason !== "WaitingForTasks" && it.reason !== "TaskFailed");
  if (failure && !reasons.some((it) => it.reason === failure.reason)) reasons.unshift(failure);
  if (!reasons.length) return null;
  const approve = () => perform(() => send("POST", `/jobs/${job.jid}/approve`), `approved job ${job.jid}`);
  const line = ({ reason, message, remedy }) =>
    h(
      "p",
      sentence(message),
      remedy && h("small", `What helps: ${remedy}`),
      reason === "WaitingForApproval" && mayChange(job) && button("Approve", approve, { class: "primary" }),
    );
  const tone = failure ? "error" : job.tasks.active ? "blocked" : "warning";
  const title = failure ? "Why it failed" : job.tasks.active ? "Why no more runs" : "Why it waits";
  return h("section.why", { class: tone }, h("h2", title), h("div", reasons.map(line)));
}

function view({ overview, labels, task, errors, tab, tabData }, { params }) {
  const { job } = overview;
  const open = task && !task.refusal;
  const choices = tabsOf(overview).map((name) => [
    TABS[name].label,
    linkWith({ tab: name, after: null }),
    name === tab,
  ]);
  return [
    h(
      "div.job-head",
      h(
        "div.toolbar",
        h("h1", h("span.muted", `${job.jid} `), job.title),
        badge(job.phase),
        mayChange(job) && jobActions([job], () => (location.hash = "#/jobs")),
      ),
      facts(job),
      progressBar(job.tasks),
    ),
    h(
      "div.job",
      { class: open && "split" },
      h(
        "div.stack",
        task?.refusal && h("section.why.warning", h("h2", "No such task"), h("p", sentence(task.refusal))),
        job.lateBecause &&
          h("section.why.error", h("h2", "It will miss its deadline"), h("p", sentence(job.lateBecause))),
        why(overview),
        errors?.causes?.length > 0 && causesCard(job, errors, params),
        gridCard(overview, labels, params),
        overview.steps.length > 1 && stepGraph(overview),
        h("section.card", h("header", tabs(choices)), TABS[tab].view(tabData, overview, params)),
      ),
      open && taskPanel(job, task, params),
    ),
  ];
}

export default { title: ({ overview }) => overview.job.title, load, view };
