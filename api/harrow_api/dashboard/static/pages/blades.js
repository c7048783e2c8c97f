// The blades, and what each runs.

import { get, namesOf, path, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, duration, plural } from "../lib/format.js";
import { linkTo } from "../lib/route.js";
import { now, wrangles } from "../lib/state.js";
import { ask, perform } from "../widgets/dialog.js";
import { badge, button, chooser, empty, meter, muted, pager, searchBox, table, toolbar } from "../widgets/parts.js";
import { editPools } from "../widgets/pool-editor.js";

const STATES = ["busy", "idle", "draining", "closed", "benched", "sick", "lost"];
const MAX_TASKS_SHOWN = 3;

async function load({ params: { search, pool, state, after } }, previous) {
  const [page, pools] = await Promise.all([
    get("/blades", { search, pool, state, after, limit: 50 }),
    previous?.pools ?? namesOf("pools"),
  ]);
  return { page, pools };
}

function running({ tasks, heldFor }) {
  const chip = ({ jid, tid, owner, started }) =>
    h(
      "span.chip",
      h(
        "a",
        { href: linkTo(`jobs/${jid}`, { task: tid }), title: `${owner}'s job ${jid}, task ${tid}` },
        `J${jid} T${tid} `,
        muted(duration(now() - started)),
      ),
    );
  return h(
    "div.chips",
    tasks.slice(0, MAX_TASKS_SHOWN).map(chip),
    tasks.length > MAX_TASKS_SHOWN && muted(`+${tasks.length - MAX_TASKS_SHOWN}`),
    heldFor && h("a", { href: linkTo(`jobs/${heldFor}`) }, `Held for job ${heldFor}`),
  );
}

function actions(blade, pools) {
  const { name, host, closed } = blade;
  const route = path`/blades/${name}`;
  const change = (target, body, done) => () => perform(() => send("PATCH", target, body), done);
  const eject = () =>
    ask({
      title: `Eject ${name}?`,
      body: h(
        "p",
        `This stops and requeues ${plural(blade.tasks.length, "task")}. Close the blade first, or it takes new ones.`,
      ),
      verb: "Eject",
      danger: true,
      submit: () => send("POST", `${route}/eject`).then(() => `ejected ${name}`),
    });
  const hostIsShut = !closed && ["closed", "benched"].includes(blade.state);
  return h(
    "div.actions",
    button("Pools…", () => editPools(blade, pools), { "aria-label": `Pools of ${name}`, "data-row": "" }),
    hostIsShut
      ? button("Reopen host", change(path`/hosts/${host}`, { closed: false }, `reopened host ${host}`))
      : button(
          closed ? "Reopen" : "Close",
          change(route, { closed: !closed }, `${closed ? "reopened" : "closed"} ${name}`),
        ),
    button("Eject", eject, { class: "risky", disabled: !blade.tasks.length }),
  );
}

function view({ page, pools }, { params }) {
  const machine = ({ millicores, memory, gpus }) =>
    [`${millicores / 1000} cpu`, bytes(memory), gpus && plural(gpus, "GPU")].filter(Boolean).join(" · ");
  const slots = (it) =>
    h("div.progress.short", meter(1 - it.freeSlots / it.slots), muted(`${it.slots - it.freeSlots}/${it.slots}`));
  const served = (it) => [
    it.pools.join(" › ") || muted("Any"),
    it.excludedPools.length > 0 && h("small", `never ${it.excludedPools.join(", ")}`),
  ];
  const columns = [
    ["Blade", (it) => [h("b", it.name), h("small", it.host === it.name ? it.address : `on ${it.host}`)], "narrow"],
    [
      "State",
      (it) => [badge(it.state), it.state === "sick" && h("small", `silent for ${duration(now() - it.heard)}`)],
      "narrow",
    ],
    ["Slots", slots, "narrow"],
    ["Running", running, "minor"],
    ["Pools", served, "narrow"],
    ["Machine", (it) => [machine(it), h("small", it.provides.join(", "))], "narrow least"],
    ["", (it) => wrangles() && actions(it, pools), "narrow"],
  ];
  const nothing = Object.keys(params).length
    ? empty("No blade matches", "try fewer filters.", h("a.button", { href: "#/blades" }, "Show all blades"))
    : empty(
        "No blades",
        "a pool with blades of its own starts them when there is work. To add a machine, run this on it:",
        h("code", "harrow blade"),
      );
  return [
    toolbar(
      "Blades",
      searchBox(params, "Search blades"),
      chooser(params, "state", STATES),
      chooser(params, "pool", pools),
    ),
    h(
      "section.card",
      page.items.length ? table(columns, page.items, (it) => ({ key: it.name })) : nothing,
      pager(params, page.next, ""),
    ),
  ];
}

export default { title: () => "Blades", load, view };
