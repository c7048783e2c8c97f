// <task-log src>: follows a log while it grows, and moves or searches through all of it.
// Without data-version the task runs, and the log is polled; with it, the log is read when the version changes.

import { request } from "../lib/api.js";
import { h, render } from "../lib/dom.js";
import { bytes, percent, sentence } from "../lib/format.js";
import { LogWindow, WINDOW_BYTES } from "../lib/log-window.js";
import { app } from "../lib/state.js";
import { button, muted } from "./parts.js";

const ALARMING = /\b(error|fatal|exception|traceback|failed)\b/i;
const MAX_MARKED_LINES = 1000;

class TaskLog extends HTMLElement {
  static observedAttributes = ["data-version"];
  #log;
  #timer;
  #queue = Promise.resolve();
  #following = true;
  #sought = "";
  #found = -1;
  #note = "Loading…";

  connectedCallback() {
    this.#log = new LogWindow(this.getAttribute("src"));
    this.#poll();
  }

  disconnectedCallback() {
    clearTimeout(this.#timer);
  }

  attributeChangedCallback() {
    if (this.isConnected) this.#poll();
  }

  async #poll() {
    if (this.#following && !(document.hidden && this.#log.size)) await this.#follow();
    clearTimeout(this.#timer);
    if (this.isConnected && !this.dataset.version) {
      this.#timer = setTimeout(() => this.#poll(), 500 * app.summary.refreshSeconds);
    }
  }

  /** One change of the window at a time. `scroll` then gets the text's element. */
  #change(action, scroll) {
    this.#queue = this.#queue
      .then(action)
      .catch((error) => sentence(error.message))
      .then((note) => {
        this.#note = note;
        this.#draw();
        scroll?.(this.querySelector("pre"));
      });
    return this.#queue;
  }

  #follow() {
    this.#following = true;
    return this.#change(
      () => this.#log.follow(),
      (text) => this.#following && (text.scrollTop = text.scrollHeight),
    );
  }

  #moveTo(offset, atBottom = false) {
    this.#following = false;
    this.#change(
      () => this.#log.moveTo(offset),
      (text) => (text.scrollTop = atBottom ? text.scrollHeight : 0),
    );
  }

  #find(text) {
    const search = async () => {
      const from = text === this.#sought ? this.#found + 1 : 0;
      [this.#sought, this.#found] = [text, await this.#log.find(text, from)];
      if (this.#found < 0) return from ? "No more matches" : "No match";
      await this.#log.moveTo(this.#found - WINDOW_BYTES / 2);
    };
    [this.#following, this.#note] = [false, "Searching…"];
    this.#draw();
    this.#change(search, (view) => {
      const line = view.querySelector("mark");
      if (line) view.scrollTop = line.offsetTop - view.clientHeight / 2;
    });
  }

  async #download() {
    const href = URL.createObjectURL(await (await request(this.#log.url)).blob());
    Object.assign(document.createElement("a"), {
      href,
      download: this.#log.url.split("/").slice(-2).join("-"),
    }).click();
    URL.revokeObjectURL(href);
  }

  /** Plain lines run together into few text nodes. */
  #text() {
    const parts = [""];
    for (const { from, to, text } of this.#log.lines()) {
      const found = from <= this.#found && this.#found < to;
      const tag = text.startsWith("====[") ? "span.muted" : ALARMING.test(text) && "span.alarm";
      if (found || (tag && parts.length < 2 * MAX_MARKED_LINES)) parts.push(h(found ? "mark" : tag, text), "\n");
      else parts[parts.length - 1] += `${text}\n`;
    }
    return parts;
  }

  #draw() {
    const { start, end, size } = this.#log;
    const large = size > WINDOW_BYTES;
    const onscroll = ({ target }) => {
      const atEnd = end === size && target.scrollHeight - target.scrollTop - target.clientHeight < 8;
      if (atEnd === this.#following) return;
      this.#following = atEnd;
      this.#draw();
    };
    const onkeydown = ({ key, target }) => key === "Enter" && target.value && this.#find(target.value);
    const slider = { type: "range", "aria-label": "Place in the log", max: size - WINDOW_BYTES, value: start };
    render(
      this,
      h(
        "div.tools",
        h("input", {
          type: "search",
          placeholder: "Find in log",
          "aria-label": "Find in log",
          "data-key": "/",
          onkeydown,
        }),
        muted(this.#note || (large ? `${percent(end / size)} of ${bytes(size)}` : bytes(size))),
        button("Start", () => this.#moveTo(0), { class: "plain" }),
        button("Follow", () => this.#follow(), { class: "plain", "aria-pressed": this.#following }),
        button("Download", () => this.#change(() => this.#download()), { class: "plain", disabled: !size }),
      ),
      large &&
        h(
          "div.tools",
          button("Earlier", () => this.#moveTo(start - 0.98 * WINDOW_BYTES, true), { disabled: !start }),
          h("input", { ...slider, onchange: ({ target }) => this.#moveTo(+target.value) }),
          button("Later", () => this.#moveTo(start + 0.98 * WINDOW_BYTES), { disabled: end === size }),
        ),
      h("pre", { tabindex: 0, "aria-label": "Log", onscroll }, size ? this.#text() : muted("No output.")),
    );
  }
}

customElements.define("task-log", TaskLog);
