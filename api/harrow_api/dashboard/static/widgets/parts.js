// Small things that every page uses.

import { h } from "../lib/dom.js";
import { bytes, duration, moment, number, sentence } from "../lib/format.js";
import { linkTo, linkWith, setParams } from "../lib/route.js";
import { now } from "../lib/state.js";

const TYPING_MILLISECONDS = 200;
const TONES = {
  active: ["running", "busy"],
  done: ["succeeded"],
  error: ["failed", "lost", "sick"],
  ready: ["pending", "starting", "deferred"],
  warning: ["paused", "draining", "closed", "benched", "stopped"],
};

export function badge(word) {
  const state = word.toLowerCase();
  const tone = Object.keys(TONES).find((it) => TONES[it].includes(state)) ?? state;
  return h("span.badge", { class: tone }, sentence(word));
}

export const button = (label, onclick, props = {}) => h("button", { type: "button", onclick, ...props }, label);
export const empty = (title, advice, ...more) => h("div.empty", h("h3", title), h("p", sentence(advice)), more);
export const muted = (...text) => h("span.muted", text);
export const toolbar = (title, ...tools) => h("div.toolbar", h("h1", title), tools);
export const card = (title, tools, ...body) => h("section.card", h("header", h("h2", title), tools), body);
export const jobsLink = (params, label) => h("a.quiet", { href: linkTo("jobs", params) }, label);
export const when = (seconds) => h("time", { title: new Date(seconds * 1000).toLocaleString() }, moment(seconds));
export const timeTaken = ({ started, ended }) => started && duration((ended ?? now()) - started);
export const memoryTaken = ({ peakMemory }) => (peakMemory ? bytes(peakMemory) : muted("–"));

export function finishTime({ ended, expectedEnd, lateBecause }) {
  if (ended) return muted(when(ended));
  return expectedEnd && h("span", { class: lateBecause && "alarm" }, "≈ ", when(expectedEnd));
}

const portion = (tone, part) => h("i", { class: tone, style: { width: `${Math.min(1, part || 0) * 100}%` } });

export const meter = (part, tone = "active") => h("span.bar", portion(tone, part));

export function progressBar(tasks) {
  const states = ["done", "error", "active", "ready"];
  const title = [...states, "blocked"].map((state) => `${number(tasks[state])} ${state}`).join(", ");
  const parts = states.filter((state) => tasks[state]).map((state) => portion(state, tasks[state] / tasks.total));
  return h("span.bar", { role: "img", title }, parts);
}

/** Each column is [heading, row => cell, classes]. */
export function table(columns, rows, rowProps = () => ({})) {
  const head = h(
    "tr",
    columns.map(([heading, , classes]) => h("th", { class: classes }, heading)),
  );
  const line = (row) =>
    h(
      "tr",
      rowProps(row),
      columns.map(([, cell, classes]) => h("td", { class: classes }, [cell(row)])),
    );
  return h("div.table", h("table", h("thead", head), h("tbody", rows.map(line))));
}

let typing;

export function searchBox(params, label) {
  function oninput({ target }) {
    clearTimeout(typing);
    typing = setTimeout(
      () => target.isConnected && setParams({ search: target.value, after: null }),
      TYPING_MILLISECONDS,
    );
  }
  return h("input.search", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    "data-key": "/",
    value: params.search,
    oninput,
  });
}

export function chooser(params, name, options) {
  const all = [...new Set([...options, params[name]].filter(Boolean))];
  const onchange = ({ target }) => setParams({ [name]: target.value, after: null });
  return h(
    "select",
    { "aria-label": sentence(name), class: params[name] && "set", onchange },
    h("option", { value: "", selected: !params[name] }, `Any ${name}`),
    all.map((value) => h("option", { value, selected: value === params[name] }, value)),
  );
}

/** Each choice is [label, href, whether it is the present one]. */
export const tabs = (choices) =>
  h(
    "nav.tabs",
    choices.map(([label, href, current]) => h("a", { href, "aria-current": Boolean(current) }, label)),
  );

export function pager(params, next, caption) {
  if (!params.after && next === null) return null;
  const link = (label, after, shown) => shown && h("a.button", { href: linkWith({ after }) }, label);
  return h(
    "div.pager",
    muted(caption),
    link("First page", null, Boolean(params.after)),
    link("Next page", next, next !== null),
  );
}

export function eventsTable(events) {
  if (!events.length) return empty("Nothing yet", "what people change is recorded here.");
  const columns = [
    ["When", (it) => when(it.time), "narrow"],
    ["Who", (it) => it.who, "narrow"],
    ["What", (it) => [h("b", it.action), " ", muted(it.detail)], "wrap"],
  ];
  return table(columns, events.toReversed());
}
