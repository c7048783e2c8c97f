// Pictures of finished frames. An <img> cannot send the token, so <frame-picture src> fetches its own.

import { get, request } from "../lib/api.js";
import { h, render } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { taskLink } from "../lib/route.js";
import { empty, pager } from "./parts.js";

const lanes = [Promise.resolve(), Promise.resolve()]; // few at once, so that the page's own requests get through

class FramePicture extends HTMLElement {
  #url;

  connectedCallback() {
    if (this.closest("aside"))
      this.#show(); // the open task does not wait behind the others
    else lanes.push(lanes.shift().then(() => this.isConnected && this.#show()));
  }

  disconnectedCallback() {
    URL.revokeObjectURL(this.#url);
  }

  async #show() {
    try {
      const picture = await (await request(this.getAttribute("src"))).blob();
      if (this.isConnected)
        render(this, h("img", { src: (this.#url = URL.createObjectURL(picture)), alt: this.title }));
    } catch (error) {
      render(this, h("small", { title: error.message }, sentence(error.message)));
    }
  }
}

customElements.define("frame-picture", FramePicture);

export const picture = ({ path, thumbnail }) => h("frame-picture", { key: thumbnail, src: thumbnail, title: path });

function view({ items, next }, overview, params) {
  if (!items.length) return empty("No pictures yet", "each frame appears here when its task is done.");
  const tile = (image) =>
    h(
      "li",
      { key: image.tid },
      h("a", { href: taskLink(image.tid), "data-row": "" }, picture(image), h("small", image.path.split("/").at(-1))),
    );
  return [h("ul.body.pictures", items.map(tile)), pager(params, next, "")];
}

export default { label: "Pictures", load: (job, { after }) => get(`${job}/images`, { after }), view };
