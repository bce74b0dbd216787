// A figure with axes, a legend and perhaps a colour bar, drawn at the size that it has on the screen.

import { fill, html, svg } from "../dom.js";
import { clipped, number } from "../format.js";
import { drawn, swatch } from "./marks.js";
import { scale, ticksOf } from "./scales.js";

const [TOP, BOTTOM, LETTER, BAR] = [8, 38, 6.6, 10]; // pixels
const widest = (ticks) => LETTER * Math.max(...ticks.map(({ text }) => text.length), 1);
const text = (x, y, anchor, content, more = {}) => svg("text", { x, y, "text-anchor": anchor, ...more }, content);

export class Figure {
  #title = html("strong");
  #legend = html("ul", { class: "legend" });
  #readout = html("span", { class: "readout", "aria-hidden": "true" });
  #sheet = html("div", { class: "sheet" });
  #plot = null;
  #width = 0;
  element = html("figure", {}, html("figcaption", {}, this.#title, this.#legend), this.#sheet, this.#readout);

  constructor(plot = null) {
    new ResizeObserver(([{ contentRect }]) => {
      this.#width = Math.floor(contentRect.width);
      this.#draw();
    }).observe(this.#sheet);
    this.#sheet.addEventListener("pointerleave", () => fill(this.#readout));
    if (plot) this.show(plot);
  }

  /**
   * `plot` is {title, x, y, marks, image?}. An axis is {label, range, log?}. An image is {href, box, bar, range,
   * valueAt}: a picture over `box`, and the picture of its colours over `range`.
   */
  show(plot) {
    this.#plot = plot;
    fill(this.#title, plot.title);
    const labelled = plot.marks.filter(({ label }) => label);
    fill(this.#legend, labelled.map((mark) => html("li", {}, swatch(mark), mark.label)));
    this.#draw();
  }

  #draw() {
    if (!this.#plot || !this.#width) return;
    const { title, x, y, marks, image } = this.#plot;
    const [width, height] = [this.#width, this.#sheet.clientHeight];
    const rows = height - TOP - BOTTOM;
    const [yTicks, barTicks] = [ticksOf(y, rows / 34), image ? ticksOf(image, rows / 34) : []];
    const left = Math.ceil(Math.max(widest(yTicks), 3 * LETTER)) + (y.label ? 26 : 10);
    const columns = Math.max(width - left - (image ? Math.ceil(widest(barTicks)) + BAR + 16 : 12), 20);
    const xTicks = ticksOf(x, columns / (widest(ticksOf(x, 6)) + 26));
    const [across, up] = [scale(x, 0, columns), scale(y, rows, 0)];

    const grid = [...xTicks.map((t) => `M${across(t.value)} 0V${rows}`), ...yTicks.map((t) => `M0 ${up(t.value)}H${columns}`)];
    const stubs = [...xTicks.map((t) => `M${across(t.value)} ${rows}v4`), ...yTicks.map((t) => `M0 ${up(t.value)}h-4`)];
    const inside = svg(
      "svg",
      { width: columns, height: rows },
      image ? picture(image, across, up) : svg("path", { class: "grid", d: grid.join("") }),
      marks.map((mark) => drawn(mark, across, up, rows)),
    );
    const pointermove = ({ offsetX, offsetY }) => this.#read(across.inverse(offsetX - left), up.inverse(offsetY - TOP));
    const turned = { class: "name", transform: `translate(${12 - left} ${rows / 2}) rotate(-90)` };
    const parts = svg(
      "g",
      { transform: `translate(${left} ${TOP})` },
      inside,
      svg("path", { class: "axis", d: `M0 0V${rows}H${columns}${image ? "V0Z" : ""}${stubs.join("")}` }),
      xTicks.map((tick) => text(across(tick.value), rows + 17, "middle", tick.text)),
      yTicks.map((tick) => text(-7, up(tick.value) + 4, "end", tick.text)),
      text(columns / 2, rows + 34, "middle", clipped(x.label), { class: "name" }),
      y.label && text(0, 0, "middle", clipped(y.label), turned),
      image && colourBar(image, barTicks, columns + 8, rows),
    );
    const about = `${title}, over ${x.label} from ${x.range.map((end) => number(end)).join(" to ")}`;
    fill(this.#sheet, svg("svg", { width, height, role: "img", "aria-label": about, pointermove }, parts));
  }

  #read(...point) {
    const axes = [this.#plot.x, this.#plot.y];
    if (axes.some(({ range }, k) => point[k] < range[0] || point[k] > range[1])) return fill(this.#readout);
    const digits = ({ range: [low, high], log }) => (log ? 2 : 3 + Math.log10(Math.max(-low, high) / (high - low)));
    const place = axes.map((axis, k) => number(point[k], Math.min(Math.round(digits(axis)), 15))).join(", ");
    const value = this.#plot.image?.valueAt(...point);
    fill(this.#readout, `(${place})`, value != null && `: ${number(value, 3)}`);
  }
}

const stretched = (href, x, y, width, height) => svg("image", { href, x, y, width, height, preserveAspectRatio: "none" });

function picture({ href, box: [[left, right], [bottom, top]] }, across, up) {
  return stretched(href, across(left), up(top), across(right) - across(left), up(bottom) - up(top));
}

function colourBar(image, ticks, left, rows) {
  const up = scale(image, rows, 0);
  const stubs = ticks.map(({ value }) => `M${left + BAR} ${up(value)}h3`).join("");
  return svg(
    "g",
    { class: "colour-bar" },
    stretched(image.bar, left, 0, BAR, rows),
    svg("path", { class: "axis", d: `M${left} 0h${BAR}V${rows}h${-BAR}Z${stubs}` }),
    ticks.map((tick) => text(left + BAR + 6, up(tick.value) + 4, "start", tick.text)),
  );
}
