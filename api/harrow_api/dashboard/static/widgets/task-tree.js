// The tree of a job that came as a Tractor script. Only the open levels are fetched.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { setParams, taskLink } from "../lib/route.js";
import { badge, button, muted } from "./parts.js";

/** The parameter `open` lists tids, each with the place at which its page of children starts: "0-200,1-0". */
function openLevels({ open }) {
  return new Map([[0, 0], ...(open ?? "1-0").split(",").map((pair) => pair.split("-").map(Number))]);
}

async function load(job, params) {
  const fetched = [...openLevels(params)].map(async ([parent, after]) => [
    parent,
    await get(`${job}/tree`, { parent, after, limit: 100 }),
  ]);
  return new Map(await Promise.all(fetched));
}

function view(levels, overview, params) {
  const open = openLevels(params);
  function turn(tid, after) {
    if (after === null) open.delete(tid);
    else open.set(tid, after);
    setParams({ open: [...open].map((pair) => pair.join("-")).join() });
  }
  function node({ tid, title, state, children }) {
    const isOpen = levels.has(tid) && children > 0;
    const toggle = { class: "plain", "aria-expanded": isOpen, "aria-label": `Subtasks of ${title}` };
    return h(
      "li",
      { key: tid },
      h(
        "div",
        { class: tid === +params.task && "selected" },
        children ? button(isOpen ? "▾" : "▸", () => turn(tid, isOpen ? null : 0), toggle) : h("span.leaf"),
        h("a.title", { href: taskLink(tid), "data-row": "" }, title || `task ${tid}`),
        children > 0 && muted(number(children)),
        badge(state),
      ),
      isOpen && level(tid),
    );
  }
  function level(parent) {
    const { items, next } = levels.get(parent);
    const paging = (label, after) =>
      h(
        "li",
        button(label, () => turn(parent, after), { class: "plain" }),
      );
    return h(
      "ul",
      open.get(parent) > 0 && paging("Back to the first", 0),
      items.map(node),
      next !== null && paging("Next…", next),
    );
  }
  return h("div.body.tree", level(0));
}

export default { label: "Tree", load, view };
