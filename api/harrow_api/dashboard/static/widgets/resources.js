// Adding, editing, pausing and removing tiers, pools, branches and limits.

import { list, path, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { isAdmin, wrangles } from "../lib/state.js";
import { ask, changedFields, field, perform } from "./dialog.js";
import { button } from "./parts.js";

export const NO_LIMIT = { placeholder: "No limit", min: 0 };
const PLURALS = { Tier: "tiers", Pool: "pools", Branch: "branches", Limit: "limits" };

const routeOf = (kind, name) => path`/${PLURALS[kind]}/${name}`;
const subjectOf = ({ kind, metadata, spec }) =>
  `${kind.toLowerCase()} ${kind === "Branch" ? spec.path : metadata.name}`;
const patch = ({ kind, metadata }, spec) => send("PATCH", routeOf(kind, metadata.name), { spec });

export function addButton(kind, fields) {
  const word = kind.toLowerCase();
  async function submit(form) {
    const name = form.name.value.trim();
    const spec = changedFields(form, {});
    // Applying would replace the spec of one that exists.
    const taken = (it) => it.metadata.name === name || (kind === "Branch" && it.spec.path === spec.path);
    if ((await list(`/${PLURALS[kind]}`)).some(taken)) throw new Error(`that ${word} exists already`);
    await send("PUT", routeOf(kind, name), { kind, metadata: { name }, spec });
    return `added ${word} ${name}`;
  }
  const body = [field("Name", "name", "", { required: true, hint: "Lower-case letters, digits and hyphens." }), fields];
  return (
    isAdmin() &&
    button(`Add ${word}…`, () => ask({ title: `Add a ${word}`, body, verb: "Add", submit }), { class: "primary" })
  );
}

/** `fields` makes the form from the spec, or from its `part`. Only what is changed is sent. */
export function editButton(resource, fields, part) {
  const spec = part ? resource.spec[part] : resource.spec;
  async function submit(form) {
    const changes = changedFields(form, spec);
    await patch(resource, part ? { [part]: changes } : changes);
    return `saved ${subjectOf(resource)}`;
  }
  const edit = () =>
    ask({ title: `Edit ${subjectOf(resource)}`, body: h("div.fields", fields(spec)), verb: "Save", submit });
  return isAdmin() && button("Edit…", edit, { "aria-label": `Edit ${subjectOf(resource)}` });
}

export function pauseButton(resource) {
  const { paused } = resource.spec;
  const verb = paused ? "Resume" : "Pause";
  const toggle = () => perform(() => patch(resource, { paused: !paused }), `${verb}d ${subjectOf(resource)}`);
  return wrangles() && button(verb, toggle, { "aria-label": `${verb} ${subjectOf(resource)}` });
}

export function removeButton(resource, warning) {
  const subject = subjectOf(resource);
  async function submit() {
    await send("DELETE", routeOf(resource.kind, resource.metadata.name));
    return `removed ${subject}`;
  }
  const remove = () =>
    ask({ title: `Remove ${subject}?`, body: h("p", warning), verb: "Remove", danger: true, submit });
  const declared = Boolean(resource.metadata.uid);
  const title = declared ? null : "It is built in, or comes from the settings";
  return (
    isAdmin() &&
    button("Remove", remove, { class: "risky", "aria-label": `Remove ${subject}`, disabled: !declared, title })
  );
}
