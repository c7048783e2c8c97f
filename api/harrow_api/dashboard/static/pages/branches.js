// The branch tree, with the share that each is entitled to and the share that it has.

import { list } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { number, percent } from "../lib/format.js";
import { field } from "../widgets/dialog.js";
import { badge, jobsLink, meter, muted, searchBox, table, toolbar } from "../widgets/parts.js";
import { addButton, editButton, NO_LIMIT, pauseButton, removeButton } from "../widgets/resources.js";

const MAX_SHOWN = 300;

const fields = (spec) => [
  field("Priority", "priority", spec.priority, { hint: "One point is 10% more than a sibling." }),
  field("Most running tasks", "maxRunningTasks", spec.maxRunningTasks, NO_LIMIT),
  field("Most tasks on one host", "maxRunningTasksPerHost", spec.maxRunningTasksPerHost, NO_LIMIT),
  field("Most starts in a second", "maxTasksPerSecond", spec.maxTasksPerSecond, NO_LIMIT),
  field("Only on hosts", "hostsMask", spec.hostsMask, { placeholder: "A regular expression" }),
  field("Never on hosts", "hostsMaskExclude", spec.hostsMaskExclude, { placeholder: "A regular expression" }),
  field("Share by", "solveMethod", spec.solveMethod, { options: ["priority", "order"] }),
  field("Count", "solveNeed", spec.solveNeed, { options: ["tasks", "capacity"] }),
  field("Create child branches on demand", "createChildren", spec.createChildren),
  field("One queue for all owners", "solveJobs", spec.solveJobs),
];

const namesIn = (branch) => branch.spec.path.split("/").filter(Boolean);

function name(branch, flat) {
  const { path, paused } = branch.spec;
  const names = namesIn(branch);
  const label = flat || !names.length ? path : names.at(-1);
  const style = { "--depth": flat ? 0 : names.length };
  return h(
    "div.indented",
    { style, title: path },
    h("b", jobsLink({ branch: path }, label)),
    " ",
    paused && badge("paused"),
  );
}

function share({ status: { entitledShare, actualShare } }) {
  const mark = entitledShare > 0 && h("i.entitled", { style: { left: percent(entitledShare) } });
  return h(
    "div.share",
    { title: "The bar is the actual share, and the mark the entitled one" },
    meter(actualShare),
    mark,
  );
}

function view(branches, { params }) {
  const sought = (params.search ?? "").trim().toLowerCase();
  const found = branches.filter((it) => it.spec.path.toLowerCase().includes(sought));
  const running = ({ spec, status }) => [
    number(status.runningTasks),
    "maxRunningTasks" in spec && muted(` of ${number(spec.maxRunningTasks)}`),
  ];
  const warning = "No job is lost: its jobs move to the nearest branch above.";
  const columns = [
    ["Branch", (it) => name(it, sought), "fill"],
    ["Priority", (it) => it.spec.priority, "narrow number minor"],
    ["Jobs", (it) => number(it.status.jobsTotal), "narrow number minor"],
    ["Active", running, "narrow number minor"],
    ["Share of the farm", share, "narrow least"],
    ["Actual", (it) => percent(it.status.actualShare), "narrow number"],
    ["Entitled", (it) => percent(it.status.entitledShare), "narrow number"],
    ["", (it) => h("div.actions", pauseButton(it), editButton(it, fields), removeButton(it, warning)), "narrow"],
  ];
  const adding = [
    field("Path", "path", "/", { required: true, hint: "Such as /prj/train." }),
    field("Priority", "priority", 99),
  ];
  return [
    toolbar("Branches", searchBox(params, "Search branches"), addButton("Branch", adding)),
    h(
      "section.card",
      table(columns, found.slice(0, MAX_SHOWN), (it) => ({ key: it.spec.path })),
      found.length > MAX_SHOWN && h("p.body.muted", `Search to see the other ${number(found.length - MAX_SHOWN)}.`),
    ),
  ];
}

async function load() {
  const order = (branch) => namesIn(branch).join("\0"); // children right after their parent
  return (await list("/branches")).sort((a, b) => (order(a) < order(b) ? -1 : 1));
}

export default { title: () => "Branches", load, view };
