// Filters that the user has named. The server keeps them, so they follow the user to any browser.

import { path, queryString, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { linkTo } from "../lib/route.js";
import { app } from "../lib/state.js";
import { ask, field, perform } from "./dialog.js";
import { button } from "./parts.js";

const canonical = (query) => queryString(Object.fromEntries(Object.entries(query).sort()));

/** `query` is the present filter, and `paramsOf` turns a saved one into the page's parameters. */
export function savedFilters(saved, query, paramsOf) {
  async function change(method, name, body) {
    await send(method, path`/filters/${name}`, body);
    saved.stale = true;
    return `${body ? "saved" : "removed"} the filter ${name}`;
  }
  const save = () =>
    ask({
      title: "Save this filter",
      body: field("Name", "name", "", { required: true, maxlength: 80 }),
      verb: "Save",
      submit: (form) => change("PUT", form.name.value.trim(), query),
    });
  const chip = (name, its, removable) =>
    h(
      "span.chip",
      { class: canonical(its) === canonical(query) && "current" },
      h("a", { href: linkTo("jobs", paramsOf(its)) }, name),
      removable &&
        button("×", () => perform(() => change("DELETE", name)), { "aria-label": `Remove the filter ${name}` }),
    );
  return h(
    "div.chips",
    chip("Mine", { owner: app.user.name, descending: true }),
    chip("With errors", { errors: true, descending: true }),
    saved.items.map((it) => chip(it.name, it.query, true)),
    button("Save filter…", save, { class: "plain" }),
  );
}
