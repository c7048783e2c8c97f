// The list of jobs.

import { get, namesOf } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { number, plural, sentence } from "../lib/format.js";
import { linkTo, linkWith, setParams } from "../lib/route.js";
import { app } from "../lib/state.js";
import { toast } from "../widgets/dialog.js";
import { jobActions } from "../widgets/job-actions.js";
import {
  badge,
  button,
  chooser,
  empty,
  finishTime,
  jobsLink,
  muted,
  pager,
  progressBar,
  searchBox,
  table,
  tabs,
  timeTaken,
  toolbar,
} from "../widgets/parts.js";
import { savedFilters } from "../widgets/saved-filters.js";

const PAGE_ROWS = 50;
const MAX_SELECTED = 10000;
const PHASES = ["Running", "Pending", "Paused", "Failed", "Succeeded"];
const FILTERS = ["search", "owner", "tier", "pool", "branch", "phase", "errors"];

function queryOf(params) {
  const { sort, order, phase } = params;
  const query = Object.fromEntries(FILTERS.map((name) => [name, params[name] || undefined]));
  return { ...query, phase: phase?.split(","), sort, descending: order !== "up" };
}

const paramsOf = ({ descending, phase, ...rest }) => ({
  ...rest,
  phase: phase?.join(),
  order: descending ? null : "up",
});

async function load({ params }, previous) {
  const [board, saved, tiers, pools] = await Promise.all([
    get("/board", { ...queryOf(params), after: params.after, limit: PAGE_ROWS }),
    previous && !previous.saved.stale ? previous.saved : get("/filters"),
    previous?.tiers ?? namesOf("tiers"),
    previous?.pools ?? namesOf("pools"),
  ]);
  // A new filter drops the selection, so that no action reaches a job that the filter now hides.
  const filter = JSON.stringify(FILTERS.map((name) => params[name]));
  const selection = previous?.filter === filter ? previous.selection : { jobs: new Map(), anchor: null };
  if (board.items.length === board.total) {
    for (const jid of selection.jobs.keys()) if (!board.items.some((it) => it.jid === jid)) selection.jobs.delete(jid);
  }
  for (const job of board.items) if (selection.jobs.has(job.jid)) selection.jobs.set(job.jid, job);
  return { board, saved, tiers, pools, filter, selection };
}

function select(selection, jobs, chosen) {
  for (const job of jobs) {
    if (chosen) selection.jobs.set(job.jid, job);
    else selection.jobs.delete(job.jid);
  }
  app.draw();
}

function tickColumn({ board: { items }, selection }) {
  const count = items.filter((job) => selection.jobs.has(job.jid)).length;
  const all = h("input", {
    type: "checkbox",
    "aria-label": "Select this page",
    checked: count === items.length,
    indeterminate: count > 0 && count < items.length,
    onclick: ({ target }) => select(selection, items, target.checked),
  });
  function tick(job, { target, shiftKey }) {
    const anchor = items.findIndex((it) => it.jid === selection.anchor);
    const ends = [items.indexOf(job), shiftKey && anchor >= 0 ? anchor : items.indexOf(job)];
    selection.anchor = job.jid;
    select(selection, items.slice(Math.min(...ends), Math.max(...ends) + 1), target.checked);
  }
  const one = (job) =>
    h("input", {
      type: "checkbox",
      "aria-label": `Select job ${job.jid}`,
      checked: selection.jobs.has(job.jid),
      onclick: (event) => tick(job, event),
    });
  return [all, one, "tick"];
}

function columns(data, params) {
  function sorted(label, sort, first = "up") {
    const current = (params.sort ?? "jid") === sort;
    const up = current ? params.order !== "up" : first === "up";
    const href = linkWith({ sort: sort === "jid" ? null : sort, order: up ? "up" : null, after: null });
    return h("a.quiet", { href, "aria-current": current }, label, current && (up ? " ↓" : " ↑"));
  }
  const filtering = (name, classes) => [
    sorted(sentence(name), name),
    (job) => jobsLink({ ...params, [name]: job[name], after: null }, job[name]),
    classes,
  ];
  const title = (job) => [
    h("a.title", { href: linkTo(`jobs/${job.jid}`), title: job.title, "data-row": "" }, job.title),
    job.lateBecause
      ? h("small.alarm", { title: job.lateBecause }, `Late: ${job.lateBecause}`)
      : !job.tasks.active && !job.paused && job.waiting && h("small", { title: job.waiting }, sentence(job.waiting)),
  ];
  const progress = ({ tasks }) =>
    h("div.progress", progressBar(tasks), muted(`${number(tasks.done)}/${number(tasks.total)}`));
  return [
    tickColumn(data),
    [sorted("Jid", "jid", "down"), (job) => muted(job.jid), "narrow number"],
    [sorted("Job", "title"), title, "fill"],
    [sorted("State", "phase"), (job) => badge(job.phase), "narrow"],
    [sorted("Progress", "progress", "down"), progress, "narrow"],
    ["Active", ({ tasks }) => (tasks.active ? number(tasks.active) : ""), "narrow number minor"],
    [
      sorted("Errors", "errors", "down"),
      ({ tasks }) => tasks.error > 0 && h("b.alarm", number(tasks.error)),
      "narrow number minor",
    ],
    filtering("owner", "narrow minor"),
    filtering("tier", "narrow minor"),
    [sorted("Priority", "priority", "down"), (job) => job.priority, "narrow number minor"],
    filtering("pool", "narrow least"),
    filtering("branch", "narrow least"),
    ["Elapsed", timeTaken, "narrow number least"],
    ["Finish", finishTime, "narrow number minor"],
  ];
}

function selectionBar({ board, selection }, params) {
  const jobs = [...selection.jobs.values()];
  const most = Math.min(board.total, MAX_SELECTED);
  const clear = () => select(selection, jobs, false);
  const selectAll = () =>
    get("/board", { ...queryOf(params), limit: most }).then(
      ({ items }) => select(selection, items, true),
      (error) => toast(error.message, "error"),
    );
  return h(
    "div.selection",
    { role: "group", "aria-label": "Selected jobs" },
    h("b", `${plural(jobs.length, "job")} selected`),
    jobs.length < most && button(`Select all ${number(most)}`, selectAll, { class: "plain" }),
    button("Clear", clear, { class: "plain", "data-key": "Escape" }),
    jobActions(jobs, clear, queryOf(params)),
  );
}

function view(data, { params }) {
  const { board, selection } = data;
  const filtered = FILTERS.some((name) => params[name]);
  const phaseTab = (label, phase, count) => [
    [label, " ", muted(number(count))],
    linkWith({ phase, after: null }),
    params.phase === phase,
  ];
  const typed = (name) =>
    h("input.short", {
      placeholder: `Any ${name}`,
      "aria-label": sentence(name),
      class: params[name] && "set",
      value: params[name],
      onchange: ({ target }) => setParams({ [name]: target.value.trim(), after: null }),
    });
  const first = +(params.after ?? 0);
  const nothing =
    filtered || first
      ? empty("No job matches", "try fewer filters.", h("a.button", { href: "#/jobs" }, "Show all jobs"))
      : empty(
          "No jobs yet",
          "submit one, and it appears here.",
          h("code", "harrow submit --frames 1-10 -- echo {frame}"),
        );
  return [
    toolbar(
      "Jobs",
      searchBox(params, "Search jobs"),
      typed("owner"),
      chooser(params, "tier", data.tiers),
      chooser(params, "pool", data.pools),
      typed("branch"),
      filtered && h("a.button.plain", { href: "#/jobs" }, "Reset"),
    ),
    h(
      "section.card",
      h(
        "header",
        tabs([
          phaseTab(
            "All",
            undefined,
            Object.values(board.phases).reduce((sum, count) => sum + count, 0),
          ),
          ...PHASES.map((phase) => phaseTab(phase, phase, board.phases[phase] ?? 0)),
        ]),
        savedFilters(data.saved, queryOf(params), paramsOf),
      ),
      board.items.length
        ? table(columns(data, params), board.items, (job) => ({
            key: job.jid,
            class: selection.jobs.has(job.jid) && "selected",
          }))
        : nothing,
      pager(params, board.next, `${number(first + 1)}–${number(first + board.items.length)} of ${number(board.total)}`),
    ),
    selection.jobs.size > 0 && selectionBar(data, params),
  ];
}

export default { title: () => "Jobs", load, view };
