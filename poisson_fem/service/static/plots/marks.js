// What is drawn inside the axes. A mark is {kind, x, y, look, label}, and `look` names its style.

import { svg } from "../dom.js";

const FAR = 1e5; // browsers drop paths that reach much further off the plot
const pair = (point) => point.map((pixel) => Math.min(Math.max(pixel, -FAR), FAR).toFixed(1)).join(" ");
const each = (shape) => (points) => points.filter(Boolean).map((point) => `M${pair(point)}${shape}`).join("");
const circle = (r) => each(`m${-r} 0a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`);

/** A missing point breaks the line. */
const line = (points) => points.map((point, k) => (point ? (points[k - 1] ? "L" : "M") + pair(point) : "")).join("");

function area(points, base) {
  const known = points.filter(Boolean);
  return known.length ? `${line([[known[0][0], base], ...known, [known.at(-1)[0], base]])}Z` : "";
}

const PATHS = {
  line,
  area,
  specks: circle(2),
  dots: circle(3.2),
  rings: circle(2.8),
  crosses: each("m-3 -3l6 6m0 -6l-6 6"),
};

const path = ({ kind, look }, points, base) => svg("path", { class: `${kind} ${look}`, d: PATHS[kind](points, base) });

/** An area reaches down to the pixel row `base`. */
export function drawn(mark, across, up, base) {
  const point = (x, place) => {
    const pixels = x == null || mark.y[place] == null ? [NaN] : [across(x), up(mark.y[place])];
    return pixels.every(Number.isFinite) ? pixels : null;
  };
  return path(mark, mark.x.map(point), base);
}

export function swatch(mark) {
  const points = { line: [[0, 5], [18, 5]], area: [[2, 0], [16, 0]] }[mark.kind] ?? [[9, 5]];
  return svg("svg", { width: 18, height: 10, "aria-hidden": "true" }, path(mark, points, 10));
}

/** A histogram's outline, as the points of an area. */
export const stairs = (edges, heights) => ({
  kind: "area",
  x: heights.flatMap((_, bin) => [edges[bin], edges[bin + 1]]),
  y: heights.flatMap((height) => [height, height]),
});
