// Licences and other counted things, and who holds them.

import { list } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { number, plural } from "../lib/format.js";
import { linkTo } from "../lib/route.js";
import { field } from "../widgets/dialog.js";
import { empty, jobsLink, meter, muted, table, toolbar } from "../widgets/parts.js";
import { addButton, editButton, NO_LIMIT, removeButton } from "../widgets/resources.js";

const CAPS = { maxPerOwner: "owner", maxPerJob: "job", maxPerHost: "host" };

const fields = (spec) => [
  field("Most in use", "max", spec.max, NO_LIMIT),
  field("Counting", "counting", spec.counting, { options: ["perTask", "perHost"] }),
  Object.entries(CAPS).map(([name, holder]) => field(`Most for one ${holder}`, name, spec[name], NO_LIMIT)),
];

const HOLDER_COLUMNS = [
  [
    "Held by",
    (it) => h("a.title", { href: linkTo(`jobs/${it.jid}`), "data-row": "" }, muted(`${it.jid} `), it.title),
    "fill",
  ],
  ["Owner", (it) => jobsLink({ owner: it.owner }, it.owner), "narrow"],
  ["Tasks", (it) => number(it.tasks), "narrow number"],
  [
    "Hosts",
    ({ hosts }) =>
      h("span", { title: hosts.join(", ") }, hosts.length > 3 ? plural(hosts.length, "host") : hosts.join(", ")),
    "size minor",
  ],
];

async function load() {
  const [limits, holders] = await Promise.all([list("/limits"), list("/holders")]);
  return { limits, holders };
}

function limitCard(limit, holders) {
  const {
    metadata: { name },
    spec,
    status,
  } = limit;
  const used = status.inUse + status.inUseOutside;
  const about = [
    `${number(used)}${"max" in spec ? ` of ${number(spec.max)}` : ""} ${spec.counting === "perHost" ? "hosts" : "in use"}`,
    status.inUseOutside && `${number(status.inUseOutside)} outside the farm`,
    ...Object.entries(CAPS).map(([cap, holder]) => cap in spec && `${number(spec[cap])} per ${holder}`),
  ];
  return h(
    "section.card",
    { key: name, "aria-label": `Limit ${name}` },
    h(
      "header",
      h("h2", name, " ", muted(about.filter(Boolean).join(" · "))),
      "max" in spec && h("div.progress", meter(used / spec.max, used >= spec.max ? "warning" : "active")),
      h(
        "div.actions",
        editButton(limit, fields),
        removeButton(limit, "Jobs whose manifests name it wait until it exists again."),
      ),
    ),
    holders.length > 0 && table(HOLDER_COLUMNS, holders, (it) => ({ key: it.jid })),
  );
}

const view = ({ limits, holders }) => [
  toolbar("Limits", addButton("Limit", fields({ counting: "perTask" }))),
  limits.map((limit) =>
    limitCard(
      limit,
      holders.filter((it) => it.limit === limit.metadata.name),
    ),
  ),
  !limits.length &&
    h(
      "section.card",
      empty("No limits", "a limit caps how many tasks may hold a licence, or any other counted thing, at once."),
    ),
];

export default { title: () => "Limits", load, view };
