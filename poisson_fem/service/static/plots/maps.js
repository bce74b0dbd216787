// Functions on a plane as colours, over the region that holds ρ's mass and under ρ's contours.

import { extent, quantiles, spaced } from "./scales.js";

const BLUES = [[255, 255, 255], [200, 221, 240], [115, 172, 214], [40, 112, 176], [12, 50, 105]];
const SIGNED = [[24, 80, 148], [72, 146, 196], [178, 212, 232], [246, 245, 243], [248, 196, 165], [214, 100, 78], [150, 22, 40]];

function colour(palette, share) {
  const place = Math.min(Math.max(share, 0), 1) * (palette.length - 1);
  const below = Math.min(Math.floor(place), palette.length - 2);
  return palette[below].map((level, k) => level + (place - below) * (palette[below + 1][k] - level));
}

/** `pixel(i, j)` gives [red, green, blue, opacity], with j counted upwards. */
function painted(width, height, pixel) {
  const image = new ImageData(width, height);
  for (let i = 0; i < width; i++) {
    for (let j = 0; j < height; j++) image.data.set(pixel(i, j), 4 * ((height - 1 - j) * width + i));
  }
  const canvas = Object.assign(document.createElement("canvas"), { width, height });
  canvas.getContext("2d", { willReadFrequently: true }).putImageData(image, 0, 0);
  return canvas.toDataURL();
}

/** Marching squares: in each cell, the crossings of its edges are joined in pairs. */
function contour([xs, ys], values, level) {
  const [x, y] = [[], []];
  for (let i = 1; i < xs.length; i++) {
    for (let j = 1; j < ys.length; j++) {
      const corners = [[i - 1, j - 1], [i, j - 1], [i, j], [i - 1, j]];
      const heights = corners.map(([a, b]) => values[a * ys.length + b] - level);
      for (const [k, [a, b]] of corners.entries()) {
        const next = (k + 1) % 4;
        if (heights[k] > 0 === heights[next] > 0) continue;
        const share = heights[k] / (heights[k] - heights[next]);
        x.push(xs[a] + share * (xs[corners[next][0]] - xs[a]));
        y.push(ys[b] + share * (ys[corners[next][1]] - ys[b]));
        if (x.length % 3 === 2) for (const list of [x, y]) list.push(null);
      }
    }
  }
  return { kind: "line", look: "contour", x, y };
}

export const MAP_NOTE =
  "Contours enclose 50% and 90% of ρ. The corrections are shown over 99% of it, and their colours saturate in the tails.";

/** Makes the plots of one plane {axes, labels, rho}. Values run through the second axis first. */
export function mapper({ axes, labels, rho }) {
  const [edge, ...levels] = quantiles(rho, rho, [0.01, 0.1, 0.5]);
  const marks = levels.map((level) => contour(axes, rho, level));
  const [x, y] = axes.map((values, k) => ({ label: labels[k], range: [values[0], values.at(-1)] }));
  const steps = axes.map((values) => values[1] - values[0]);
  const box = [x, y].map(({ range }, k) => [range[0] - steps[k] / 2, range[1] + steps[k] / 2]);
  const [width, height] = axes.map((values) => values.length);
  const faded = rho.map((value) => 255 * (1 + 2 * Math.log(value / edge)));

  /** A "density" runs up from zero. A "term" is signed and grows in the tails, where its colours are cut off. */
  return (title, values, kind) => {
    const sizes = values.map((value) => value && Math.abs(value));
    const reach = (kind === "term" ? quantiles(sizes, rho, [0.975])[0] : extent(sizes)[1]) || 1;
    const [palette, range] = kind === "density" ? [BLUES, [0, reach]] : [SIGNED, [-reach, reach]];
    const href = painted(width, height, (i, j) => {
      const [value, opacity] = [values[i * height + j], kind === "term" ? faded[i * height + j] : 255];
      return value == null ? [0, 0, 0, 0] : [...colour(palette, (value - range[0]) / (reach - range[0])), opacity];
    });
    const shares = spaced(0, 1, 64);
    const bar = painted(1, shares.length, (_, j) => [...colour(palette, shares[j]), 255]);
    const nearest = (value, k) => Math.round((value - axes[k][0]) / steps[k]);
    const valueAt = (across, up) => values[nearest(across, 0) * height + nearest(up, 1)];
    return { title, x, y, marks, image: { href, box, bar, range, valueAt } };
  };
}
