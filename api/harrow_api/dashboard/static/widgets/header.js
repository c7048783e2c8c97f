// The bar at the top of every page, and what is wrong with the farm.

import { signOut, token } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { moment, number, sentence } from "../lib/format.js";
import { app } from "../lib/state.js";
import { inform } from "./dialog.js";
import { button, meter, muted } from "./parts.js";

const THEME = "harrow.theme";
const KEYS = [
  ["1 … 7", "Go to a section"],
  ["/", "Search"],
  ["j k", "Next or previous row"],
  ["Enter", "Open it"],
  ["x", "Select it"],
  ["p u", "Pause or resume"],
  ["r s q", "Retry, skip or requeue"],
  ["e", "Open the next failed task"],
  ["← ↑ ↓ →", "Move in the grid of frames"],
  ["Esc", "Close the task, or clear the selection"],
  ["t", "Switch the theme"],
];

export function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(THEME) ?? "";
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  if (localStorage.getItem(THEME)) localStorage.removeItem(THEME);
  else localStorage.setItem(THEME, system === "dark" ? "light" : "dark");
  applyTheme();
}

function showKeys() {
  const keys = (text) => text.split(" ").map((key) => (key === "…" ? " … " : h("kbd", key)));
  inform(
    "Keyboard",
    h(
      "dl.facts",
      KEYS.map(([names, meaning]) => [h("dt", keys(names)), h("dd", meaning)]),
    ),
  );
}

function leave() {
  signOut();
  location.reload();
}

export const brand = () =>
  h("a.brand", { href: "#/jobs" }, h("img", { src: "/dashboard/icon.svg", alt: "" }), "Harrow");

function load({ busySlots, slots, readyTasks }) {
  const words = `${number(busySlots)} of ${number(slots)} slots busy · ${number(readyTasks)} ready`;
  return h("a.load.quiet", { href: "#/farm" }, meter(busySlots / slots), muted(words));
}

export function header(sections, current, unreachable) {
  const { user, summary } = app;
  const link = (name, place) =>
    h("a", { href: `#/${name}`, "aria-current": name === current, "data-key": place + 1 }, sentence(name));
  const age = summary ? ` This page is from ${moment(summary.time)}.` : "";
  return [
    h(
      "header.top",
      brand(),
      h("nav", { "aria-label": "Sections" }, sections.map(link)),
      summary && load(summary),
      h(
        "div.account",
        button("◐", switchTheme, {
          class: "plain",
          "aria-label": "Switch the theme",
          title: "Theme (t)",
          "data-key": "t",
        }),
        button("?", showKeys, {
          class: "plain minor",
          "aria-label": "Keyboard help",
          title: "Keyboard (?)",
          "data-key": "?",
        }),
        h("span", { title: `Role: ${user.role}` }, user.name),
        token() && button("Sign out", leave, { class: "plain" }),
      ),
    ),
    unreachable
      ? h("p.banner.error", { role: "alert" }, `${sentence(unreachable)}; trying again.${age}`)
      : Boolean(summary?.troubles.length) &&
        h(
          "p.banner.warning",
          summary.troubles.map((it) => h("span", sentence(it))),
        ),
  ];
}
