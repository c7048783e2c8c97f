// The pools, with demand and supply for each size of blade.

import { list } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { duration, number, plural, sentence } from "../lib/format.js";
import { linkTo } from "../lib/route.js";
import { now } from "../lib/state.js";
import { field } from "../widgets/dialog.js";
import { muted, table, toolbar } from "../widgets/parts.js";
import { addButton, editButton, removeButton } from "../widgets/resources.js";

const count = (name) => (bucket) => (bucket[name] ? number(bucket[name]) : muted("0"));
const BUCKET_COLUMNS = [
  ["Size", (bucket) => bucket.size || muted("One size"), "size"],
  ["Ready tasks", count("readyTasks"), "narrow number"],
  ...["starting", "busy", "idle"].map((state) => [sentence(state), count(state), "narrow number"]),
  ...["draining", "sick"].map((state) => [sentence(state), count(state), "narrow number minor"]),
  ["Why no more start", (bucket) => muted(sentence(bucket.reason)), "wrap minor"],
];

const bladeFields = (blades) => [
  field("Fewest blades", "min", blades.min),
  field("Most blades", "max", blades.max),
  field("Most starting at once", "maxPending", blades.maxPending),
  field("Idle seconds before a blade goes", "maxIdleSeconds", blades.maxIdleSeconds),
];

async function load() {
  const [pools, troubles] = await Promise.all([list("/pools"), list("/launch-troubles")]);
  return { pools, troubles };
}

function trouble({ size, reason, message, failures, retryAt }) {
  const next = retryAt > now() ? `the next try is in ${duration(retryAt - now())}` : "trying again";
  const note = `${reason}${size && `, size ${size}`}; ${plural(failures, "failure")} in a row; ${next}`;
  return h("section.why.error", h("h2", "Blades fail to start"), h("p", message, h("small", note)));
}

function poolCard(pool, troubles) {
  const {
    metadata: { name },
    spec: { blades },
    status,
  } = pool;
  const image = blades?.template.spec?.containers?.[0]?.image;
  const about = blades
    ? [
        `${number(status.blades)} of at most ${plural(blades.max, "blade")}`,
        blades.min && `at least ${blades.min}`,
        image,
      ]
    : ["A queue; it starts no blades of its own"];
  return h(
    "section.card",
    { key: name, "aria-label": `Pool ${name}` },
    h(
      "header",
      h("h2", name, " ", muted(about.filter(Boolean).join(" · "))),
      h(
        "div.actions",
        h("a.button.plain", { href: linkTo("jobs", { pool: name }), "data-row": "" }, "Jobs"),
        h("a.button.plain", { href: linkTo("blades", { pool: name }) }, "Blades"),
        blades && editButton(pool, bladeFields, "blades"),
        removeButton(pool, "Its jobs wait until they are moved to another pool. Its blades finish their tasks and go."),
      ),
    ),
    troubles.length > 0 && h("div.body.stack", troubles.map(trouble)),
    status.buckets.length > 0 && table(BUCKET_COLUMNS, status.buckets),
  );
}

function view({ pools, troubles }) {
  const note = h(
    "p.muted",
    "It starts as a queue. To give it blades of its own, apply a Pool manifest with a pod template.",
  );
  return [
    toolbar("Pools", addButton("Pool", note)),
    pools.map((pool) =>
      poolCard(
        pool,
        troubles.filter((it) => it.pool === pool.metadata.name),
      ),
    ),
  ];
}

export default { title: () => "Pools", load, view };
