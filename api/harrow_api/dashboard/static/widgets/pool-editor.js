// Orders, assigns, excludes and clears a blade's pools.

import { path, send } from "../lib/api.js";
import { h, render } from "../lib/dom.js";
import { ask, field } from "./dialog.js";
import { button, muted } from "./parts.js";

export function editPools(blade, known) {
  let assigned = [...blade.pools];
  let excluded = [...blade.excludedPools];

  function put(pool, where) {
    [assigned, excluded] = [assigned, excluded].map((pools) => pools.filter((it) => it !== pool));
    where?.(pool);
    draw(pool);
  }
  const at = (place) => (pool) => assigned.splice(place, 0, pool);
  const control = (label, words, pool, where, disabled) =>
    button(label, () => put(pool, where), { "aria-label": words, disabled });

  function clear() {
    [assigned, excluded] = [[], []];
    draw();
  }

  function draw(moved) {
    const row = (pool, ...controls) =>
      h("li", { key: pool, "data-pool": pool }, h("span", pool), h("div.actions", controls));
    const group = (title, note, rows) => [
      h("h3", title, " ", muted(note)),
      h("ol", rows.length ? rows : h("li.muted", "None")),
    ];
    const ordered = assigned.map((pool, place) =>
      row(
        pool,
        control("↑", `Move ${pool} up`, pool, at(place - 1), !place),
        control("↓", `Move ${pool} down`, pool, at(place + 1), place === assigned.length - 1),
        control("Unassign", `Unassign ${pool}`, pool),
      ),
    );
    const others = known
      .filter((pool) => !assigned.includes(pool) && !excluded.includes(pool))
      .map((pool) =>
        row(
          pool,
          control("Assign", `Assign ${pool}`, pool, at(Infinity)),
          control("Exclude", `Exclude ${pool}`, pool, () => excluded.push(pool)),
        ),
      );
    const editor = document.querySelector("dialog[open] .pool-editor");
    render(
      editor,
      group("Assigned", "served first, in this order", ordered),
      group("Others", "served when those have no work", others),
      group(
        "Excluded",
        "never served",
        excluded.map((pool) => row(pool, control("Allow", `Allow ${pool}`, pool))),
      ),
      button("Clear all", clear),
    );
    if (moved && !editor.contains(document.activeElement))
      editor.querySelector(`[data-pool="${CSS.escape(moved)}"] :enabled`)?.focus();
  }

  async function submit(form) {
    const edit = form.original?.checked ? { resetPools: true } : { pools: assigned, excludedPools: excluded };
    await send("PATCH", path`/blades/${blade.name}`, edit);
    return `saved the pools of ${blade.name}`;
  }
  const original = blade.poolsChanged && field("Instead, go back to the pools that it started with", "original", false);
  ask({ title: `Pools of ${blade.name}`, body: [h("div.pool-editor"), original], verb: "Save", submit });
  draw();
}
