// π^N beside ρ and the chains' histogram, for each parameter. The bias is small, so it has a plot of its own.

import { fill, refusal } from "../dom.js";
import { seriesName } from "../format.js";
import { Figure } from "../plots/figure.js";
import { mapper } from "../plots/maps.js";
import { stairs } from "../plots/marks.js";
import { extent, padded, spaced } from "../plots/scales.js";

const MOST_PARAMETERS = 8;
const GAUSS = [0.5 - 0.5 / Math.sqrt(3), 0.5 + 0.5 / Math.sqrt(3)];

/** Σ η^k terms[k], for k from 1 to the order. */
const correction = (terms, eta, order) =>
  terms[0].map((_, place) => terms.slice(1, order + 1).reduceRight((sum, term) => eta * (sum + term[place]), 0));

/** The cubic through the four nearest values on an even grid, and null beyond the grid. */
function interpolant(x, values) {
  return (at) => {
    if (at < x[0] || at > x.at(-1)) return null;
    const place = ((at - x[0]) / (x.at(-1) - x[0])) * (x.length - 1);
    const first = Math.min(Math.max(Math.floor(place) - 1, 0), x.length - 4);
    const [[a, b, c, d], t] = [values.slice(first, first + 4), place - first];
    return a + t * (b - a + ((t - 1) / 2) * (c - 2 * b + a + ((t - 2) / 3) * (d - 3 * c + 3 * b - a)));
  };
}

/** A bin holds the density's mean over its width, and so must what is taken from it. */
function lessRho({ edges, density }, rho) {
  const pieces = spaced(0, 7, 8).flatMap((piece) => GAUSS.map((node) => (piece + node) / 8));
  const y = density.map((height, bin) => {
    const values = pieces.map((share) => rho(edges[bin] + share * (edges[bin + 1] - edges[bin])));
    return values.includes(null) ? null : height - values.reduce((a, b) => a + b) / values.length;
  });
  return { x: density.map((_, bin) => (edges[bin] + edges[bin + 1]) / 2), y };
}

function plot(title, name, range, label, marks) {
  const shown = marks.filter(Boolean);
  const [low, high] = extent([0, ...shown.flatMap(({ y }) => y)]);
  const [bottom, top] = padded([low, high]);
  return { title, x: { label: name, range }, y: { label, range: [low > -1e-3 * high ? 0 : bottom, top] }, marks: shown };
}

function marginalPlots(name, marginal, histogram, { eta, order, isTrusted, chainsLabel }) {
  const bars = histogram && { ...stairs(histogram.edges, histogram.density), look: "histogram", label: chainsLabel };
  const title = `Density of ${name}`;
  if (!marginal) return bars ? [plot(title, name, extent(histogram.edges), "density", [bars])] : [];
  const range = [marginal.x[0], marginal.x.at(-1)];
  const x = spaced(...range, Math.max(marginal.x.length, 241));
  const rhoAt = interpolant(marginal.x, marginal.terms[0]);
  const [rho, bias] = [x.map(rhoAt), x.map(interpolant(marginal.x, correction(marginal.terms, eta, order)))];
  const series = { kind: "line", x, look: isTrusted ? "series" : "doubted" };
  series.label = seriesName(order) + (isTrusted ? "" : ", not trusted");
  const target = { kind: "line", look: "order-0 dashed", x, y: rho, label: "ρ" };
  return [
    plot(title, name, range, "density", [bars, target, order && { ...series, y: rho.map((value, k) => value + bias[k]) }]),
    plot("Its bias", name, range, "density − ρ", [
      { kind: "line", look: "zero", x: range, y: [0, 0] },
      order && { ...series, y: bias },
      histogram && { kind: "specks", look: "order-0", ...lessRho(histogram, rhoAt), label: chainsLabel },
    ]),
  ];
}

export class Densities {
  #element;
  #figures = [];
  #marginals = [];
  #problems = [];
  #plane = null;

  constructor(element) {
    this.#element = element;
  }

  /** Take promises of each parameter's marginal, and in two dimensions of the plane. */
  async load(marginals, plane) {
    const settled = await Promise.allSettled(marginals);
    this.#marginals = settled.map(({ value }) => value);
    this.#problems = settled.filter(({ reason }) => reason).map(({ reason }) => refusal(reason.message));
    const found = await plane?.catch(() => null);
    if (!found) return;
    const terms = found.mu.map((values) => values.map((value, place) => value * found.rho[place]));
    this.#plane = { map: mapper(found), terms };
  }

  /** `state` is {eta, order, isTrusted, chainsLabel}, and has no order where the series has nothing to say. */
  show(parameters, histograms, state) {
    const hasSeries = state.order != null;
    const plots = parameters
      .slice(0, MOST_PARAMETERS)
      .flatMap((name, k) => marginalPlots(name, hasSeries && this.#marginals[k], histograms?.[name], state));
    if (state.order && this.#plane) plots.push(...this.#maps(state));
    for (const [k, each] of plots.entries()) (this.#figures[k] ??= new Figure()).show(each);
    fill(this.#element, plots.map((_, k) => this.#figures[k].element), this.#problems);
  }

  #maps({ eta, order, isTrusted }) {
    const { map, terms } = this.#plane;
    const [bias, doubt] = [correction(terms, eta, order), isTrusted ? "" : ", not trusted"];
    return [
      map(seriesName(order) + doubt, bias.map((value, place) => value + terms[0][place]), "density"),
      map(`${seriesName(order)} − ρ${doubt}`, bias, "difference"),
    ];
  }
}
