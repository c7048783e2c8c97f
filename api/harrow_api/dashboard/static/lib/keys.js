// Keyboard use. An element with data-key answers to that key, and j and k walk along those with data-row.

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
