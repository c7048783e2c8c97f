// Keyboard use. An element with data-key answers to that key, and j and k walk along those with data-row.

import { inform } from "../widgets/dialog.js";
import { h } from "./dom.js";

const HELP = [
  ["1 … 9", "Go to a section"],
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

export function showKeys() {
  const keys = (text) => text.split(" ").map((key) => (key === "…" ? " … " : h("kbd", key)));
  inform(
    "Keyboard",
    h(
      "dl.facts",
      HELP.map(([names, meaning]) => [h("dt", keys(names)), h("dd", meaning)]),
    ),
  );
}

function walk(by) {
  const rows = [...document.querySelectorAll("[data-row]")];
  const here = document.activeElement.closest("tr, li")?.querySelector("[data-row]");
  rows[here ? rows.indexOf(here) + by : 0]?.focus();
}

function press(key) {
  if (key === "j" || key === "k") return walk(key === "j" ? 1 : -1);
  if (key === "x") return document.activeElement.closest("tr")?.querySelector("[type=checkbox]")?.click();
  const target = [...document.querySelectorAll("[data-key]")].findLast((it) => it.dataset.key === key);
  if (!target) return false;
  if (target.matches("input")) target.select();
  else target.click();
}

export function listenForKeys() {
  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
    if (event.target.matches("input:not([type=checkbox]), select, textarea")) {
      if (event.key === "Escape") event.target.blur();
    } else if (press(event.key) !== false) event.preventDefault();
  });
}
