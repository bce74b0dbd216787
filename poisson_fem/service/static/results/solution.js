// A solve's result: ρ and each μ_k as curves, maps or slices, and the coefficients of the observables.

import { code, facts, fill, hint, html, menu, refusal, table, warning } from "../dom.js";
import { count, measured, number, raised, termName } from "../format.js";
import { Figure } from "../plots/figure.js";
import { MAP_NOTE, mapper } from "../plots/maps.js";
import { extent, padded, quantiles } from "../plots/scales.js";

const PAIRS = [[0, 1], [0, 2], [1, 2]];

const meshFacts = ({ error_estimate: estimate, ...result }) => [
  ["spectral gap", number(result.spectral_gap, result.parameters.length < 3 ? 3 : 2)],
  ["unknowns", count(result.unknowns)],
  ["element degree", String(result.degree)],
  ["largest error of a μₖ", estimate ? `${number(Math.max(...estimate), 2)}, for tol ${number(result.tol)}` : "unknown"],
];

const drawFacts = ({ spectral_gap: gap, spectral_gap_error: error, draws }) => [
  ["spectral gap", gap == null ? "unknown" : measured(gap, error, 4)],
  ["draws of ρ", count(draws)],
];

export function solutionTables(result) {
  const { coefficients, coefficient_errors: errors } = result;
  const heading = (_, k) => (k ? `coefficient of ${k > 1 ? raised("η", k) : "η"}` : "under ρ");
  const rows = Object.entries(coefficients).map(([formula, values]) => [
    code(formula),
    ...values.map((value, k) => measured(value, errors?.[formula][k], 7)),
  ]);
  return [
    table("Each mean as a series in η", ["observable", ...result.norms.map(heading)], rows),
    facts(result.method === "polynomial" ? drawFacts(result) : meshFacts(result)),
    !errors && warning("This was one solve on a fixed mesh, so its numbers have no error bars."),
    result.notes.map((note) => hint(note)),
  ];
}

function curves(name, { x, rho, mu }) {
  const across = { label: name, range: [x[0], x.at(-1)] };
  const top = 1.06 * extent(rho)[1];
  return mu.map((values, k) => {
    // The terms grow like polynomials in the tails, which would flatten the part that matters.
    const range = k ? padded(extent([0, ...quantiles(values, rho, [0.01, 0.99])]), 0.2) : [0, top];
    const shade = rho.map((value) => range[0] + ((range[1] - range[0]) * value) / top);
    const marks = [
      { kind: "area", look: "shade", x, y: shade },
      k > 0 && { kind: "line", look: "zero", x: across.range, y: [0, 0] },
      { kind: "line", look: `order-${k}`, x, y: k ? values : rho },
    ];
    return { title: termName(k), x: across, y: { label: "", range }, marks: marks.filter(Boolean) };
  });
}

function maps(plane) {
  const map = mapper(plane);
  return plane.mu.map((values, k) => map(termName(k), k ? values : plane.rho, k ? "term" : "density"));
}

/** `line` and `plane` are promises of what the sampler gave in one and in two dimensions. */
export function fieldPlots(sampler, { line, plane }) {
  const { parameters, peak, order } = sampler.view;
  const shape = sampler.dimension > 1 ? "maps" : "curves";
  const grid = html("div", { class: `plots ${shape} of-${order + 1}` });
  let latest;
  async function show(plots) {
    latest = plots;
    const figures = (all) => all.map((plot) => new Figure(plot).element);
    const shown = await plots.then(figures, (error) => refusal(error.message));
    if (latest === plots) fill(grid, shown);
  }
  if (sampler.dimension === 3) {
    const name = ([i, j]) => `${parameters[i]} and ${parameters[j]}, at ${parameters[3 - i - j]} = ${number(peak[3 - i - j], 5)}`;
    const choice = menu("Slice near the peak", PAIRS.map(name), (place) => show(sampler.plane(...PAIRS[place]).then(maps)));
    return [choice, grid, hint(`${MAP_NOTE} The shares are those of the slice.`)];
  }
  show(line ? line.then((found) => curves(parameters[0], found)) : plane.then(maps));
  return [grid, hint(line ? "The shape of ρ is shaded behind each correction." : MAP_NOTE)];
}
