// A step-size study: the error of each π^N against η on log-log axes, with the predicted slopes.

import { fill, hint, html, menu, table, warning } from "../dom.js";
import { clipped, number, seriesName } from "../format.js";
import { Figure } from "../plots/figure.js";
import { extent } from "../plots/scales.js";

const KEY =
  "Lines have the predicted slope, and pass through the fitted points. Open points lie before the asymptotic " +
  "range and crosses too near the floor, so neither are fitted. The paper guarantees the rate N.";

function errorPlot(title, label, etas, rates) {
  const [floors, only] = [rates[0].floors, (values, kept) => values.map((value, k) => (kept(k) ? value : null))];
  const fitted = rates.flatMap(({ errors, used }) => only(errors, (k) => used[k]));
  const lowest = extent([...fitted, ...floors].filter((value) => value > 0))[0];
  const range = [Math.min(lowest, 1) / 10, 5 * Math.max(extent(rates.flatMap(({ errors }) => errors))[1], lowest)];
  const marks = rates.flatMap(({ errors, used, at_floor: atFloor, expected }, order) => {
    const shown = errors.map((error) => (error == null ? null : Math.max(error, 1.5 * range[0])));
    const logs = etas.map((eta, k) => Math.log(errors[k]) - expected * Math.log(eta)).filter((_, k) => used[k]);
    const level = logs.reduce((a, b) => a + b, 0) / logs.length;
    const mark = (kind, y, name) => ({ kind, look: `order-${order} thin`, x: etas, y, label: name });
    return [
      mark("line", etas.map((eta) => Math.exp(level + expected * Math.log(eta)))),
      mark("dots", only(shown, (k) => used[k]), `${seriesName(order)}, slope ${expected}`),
      mark("rings", only(shown, (k) => !used[k] && !atFloor[k])),
      mark("crosses", only(shown, (k) => atFloor[k])),
    ];
  });
  const [least, most] = extent(etas);
  return {
    title,
    x: { label: "step size η", range: [least / 1.3, 1.3 * most], log: true },
    y: { label, range: range.every(Number.isFinite) ? range : [1e-16, 1], log: true },
    marks: [{ kind: "area", look: "shade", x: etas, y: floors, label: "floor" }, ...marks],
  };
}

function ratesTable(rates) {
  const verdict = (text) => html("span", { class: text === "as expected" ? "good" : "doubtful" }, text);
  const row = (each, order) => [seriesName(order), each.rate?.toFixed(2) ?? "–", String(each.expected), verdict(each.verdict)];
  return table("Rates in η", ["series", "fitted", "predicted", "verdict"], rates.map(row));
}

function finding({ eta, mixed, mixing_note: note, matches_exact_law: matches, rejects_rho: rejects }, referee) {
  const at = `At η = ${number(eta)} the chains`;
  if (!mixed) return warning(`${at} confirm nothing. ${note}`);
  const law = matches == null ? "" : `${matches ? "match" : "do not match"} the ${referee === "polynomials" ? referee : "exact law"} and `;
  return (matches === false ? warning : hint)(`${at} ${law}${rejects ? "reject" : "do not reject"} ρ.`);
}

export function rates(result) {
  const { etas, referee, total_variation: distances, test_functions: means } = result;
  const title = `Distance from the ${referee === "polynomials" ? "chain's law" : referee}`;
  const choices = [
    { name: "total variation", label: `${referee === "chains" ? "binned " : ""}total variation`, rates: distances },
    ...Object.entries(means).map(([formula, each]) => ({ name: `mean of ${clipped(formula)}`, label: "error of the mean", rates: each })),
  ].filter((each) => each.rates.length > 0);
  // With no total variation, the mean behind the verdicts comes first.
  const first = distances.length ? null : means[result.verdicts_from?.at(-1)];
  choices.sort((a, b) => (b.rates === first) - (a.rates === first));
  const [figure, numbers] = [new Figure(), html("div")];
  const choice = menu("Error in", choices.map(({ name }) => name), (place) => {
    if (etas.length) figure.show(errorPlot(title, choices[place].label, etas, choices[place].rates));
    fill(numbers, ratesTable(choices[place].rates));
  });
  const beside = html("div", {}, choice, numbers, hint(KEY));
  return [
    html("div", { class: "plots pairs tall" }, etas.length > 0 && figure.element, beside),
    result.chains.map((each) => finding(each, referee)),
    result.notes.map((note) => hint(note)),
  ];
}
