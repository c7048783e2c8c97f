// The frame of a plot: its caption, its scale and its labels.

import { h } from "../lib/dom.js";

/** The first round number at or above `value` that halves to a round number, in multiples of `unit`. */
function ceiling(value, unit) {
  const power = 10 ** Math.floor(Math.log10(value / unit || 1));
  return unit * power * [1, 1.2, 1.6, 2, 3, 4, 6, 8, 10].find((digit) => digit * power * unit >= value);
}

/** `draw` gets a function from a value to its height in percent. `units` are those in which `format` counts. */
export function chart({ title, note, most, units = [1], format, labels, draw }) {
  const top = ceiling(most, units.findLast((unit) => unit <= most) ?? units[0]);
  return h(
    "figure.chart",
    h("figcaption", h("b", title), note),
    h(
      "div.scale",
      [top, top / 2, 0].map((value) => h("span", format(value))),
    ),
    h(
      "div.plot",
      draw((value) => (100 * value) / top),
    ),
    h(
      "div.labels",
      labels.map((label) => h("span", label)),
    ),
  );
}
