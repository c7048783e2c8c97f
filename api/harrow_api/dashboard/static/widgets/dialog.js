// Forms, confirmations and the messages that follow an action.

import { h, render } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { app } from "../lib/state.js";
import { button } from "./parts.js";

const TOAST_SECONDS = { done: 4, error: 15 };

export function toast(message, tone = "done") {
  const note = Object.assign(document.createElement("div"), { className: tone, textContent: sentence(message) });
  note.onclick = () => note.remove();
  document.getElementById("toasts").append(note);
  setTimeout(note.onclick, TOAST_SECONDS[tone] * 1000);
}

/** Carry out a change, and say how it went: in the words given, or else in those that it returns. */
export async function perform(change, done) {
  try {
    const words = await change();
    toast(done ?? words);
  } catch (error) {
    toast(error.message, "error");
  }
  await app.refresh();
}

function open(title, ...content) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.ariaLabel = title;
  dialog.onclose = () => dialog.remove();
  render(dialog, h("h2", title), content);
  dialog.showModal();
  return dialog;
}

export function inform(title, content) {
  const dialog = open(
    title,
    content,
    h(
      "footer",
      button("Close", () => dialog.close()),
    ),
  );
}

/** `submit` gets the form's fields and returns the words for its success. A refusal is shown in the form. */
export function ask({ title, body, verb, danger = false, submit }) {
  async function onsubmit(event) {
    event.preventDefault();
    const { target: form, submitter } = event;
    submitter.disabled = true;
    try {
      toast(await submit(form.elements));
      dialog.close();
    } catch (error) {
      form.querySelector("[role=alert]").textContent = sentence(error.message);
      submitter.disabled = false;
    }
    await app.refresh();
  }
  const buttons = [button("Cancel", () => dialog.close()), h("button", { class: danger ? "danger" : "primary" }, verb)];
  const dialog = open(title, h("form", { onsubmit }, body, h("p.refusal", { role: "alert" }), h("footer", buttons)));
}

/** The kind of control follows from the value: a flag, one of `options`, a number or text. */
export function field(label, name, value, { options, hint, ...props } = {}) {
  if (typeof value === "boolean")
    return h("label.check", h("input", { type: "checkbox", name, checked: value }), label);
  const control = options
    ? h(
        "select",
        { name },
        options.map((it) => h("option", { value: it, selected: it === value }, it)),
      )
    : h("input", {
        name,
        value,
        autocomplete: "off",
        ...(typeof value === "string" ? {} : { type: "number", step: "any" }),
        ...props,
      });
  return h("div.field", h("label", h("span", label), control), hint && h("small", hint));
}

/** The fields that differ from `spec`, as a merge patch. An empty number removes its field. */
export function changedFields(elements, spec) {
  const read = (it) =>
    it.type === "checkbox" ? it.checked : it.type !== "number" ? it.value : it.value ? +it.value : null;
  const values = [...elements].filter((it) => it.name && it.name !== "name").map((it) => [it.name, read(it)]);
  return Object.fromEntries(values.filter(([name, value]) => value !== (spec[name] ?? null)));
}

addEventListener("farm-warning", (event) => toast(event.detail, "error"));
