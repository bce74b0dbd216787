// Step-size advice: the largest η within a tolerance, in other libraries' units, and the bias that is left.

import { code, facts, hint, html, table, warning } from "../dom.js";
import { count, measured, number, percent } from "../format.js";

function libraries({ eta, libraries: steps }) {
  const row = ({ library, keyword, step, temperature, scale }) => [
    library,
    code(`${keyword} = ${number(step)}`),
    number(temperature, 6),
    `−${number(scale, 6)} F`,
  ];
  const rows = Object.values(steps).map(row);
  const columns = ["library", "step", "temperature", "log density"];
  const key = "F is the mean of the loss over the rows, so −n F is the log posterior.";
  return rows.length > 0 && html("div", {}, table(`η = ${number(eta)} in other libraries`, columns, rows), hint(key));
}

const MOST_PARAMETERS = 12;

function biases({ eta, biases: found, worst_first: names = [] }) {
  // Observables have no place among the parameters, and come first.
  const place = (label) => names.indexOf(label.match(/^(?:mean|sd|2\.5%|97\.5%) of (.*)/)?.[1]);
  const shown = Object.keys(found).filter((label) => place(label) < MOST_PARAMETERS);
  const row = (label) => {
    const { unbiased, bias, error, relative, lyapunov, source } = found[label];
    return [label, number(unbiased, 5), measured(bias, error, 5), percent(relative, 2), number(lyapunov, 3), source];
  };
  const columns = ["quantity", "under ρ", "bias", "of the sd", "Lyapunov's bias", "source"];
  const rest = names.length > MOST_PARAMETERS && hint(`The worst ${MOST_PARAMETERS} of ${names.length} parameters. The JSON has all.`);
  return html("div", {}, table(`Bias at η = ${number(eta)}`, columns, shown.sort((a, b) => place(a) - place(b)).map(row)), rest);
}

function goal({ sd_tolerance: sd, bias_tolerance: bias }) {
  const deviations = (sd != null || bias == null) && `each standard deviation within ${percent(sd ?? 0.05)}`;
  return [deviations, bias != null && `each mean within ${number(bias)}`].filter(Boolean).join(" and ");
}

function largestStep(result, options) {
  const { eta, limited_by: limit, lyapunov_eta: shortcut, confirmed_at: at } = result;
  const isReached = !["stability", "the end of the search"].includes(limit);
  const meaning = isReached
    ? `is the largest step that keeps ${goal(options)}.`
    : `is the largest step that was confirmed. It keeps ${goal(options)} with room to spare.`;
  const step = html("strong", {}, `η = ${isReached ? measured(eta, result.eta_error, 5) : number(eta)}`);
  return [
    html("p", { class: "headline" }, step, ` ${meaning}`),
    facts([
      ["limited by", limit],
      ["confirmed by", result.confirmed_by + (at === eta ? "" : `, at η = ${number(at, 3)}`)],
      ["Lyapunov estimate", shortcut == null ? "none" : `η = ${number(shortcut, 3)}`],
      ["burn-in", `${count(result.burn_in)} steps`],
      ["chain length", `${count(result.steps)} steps`],
      ["cost", `${count(result.gradient_evaluations)} row gradients`],
    ]),
  ];
}

export function advice(result, options) {
  const tables = (step) => step?.eta && html("div", { class: "tables" }, libraries(step), biases(step));
  const summary = result.step?.summary && html("p", { class: "headline" }, result.step.summary);
  return [summary, tables(result.step), result.eta && largestStep(result, options), tables(result), result.notes.map(warning)];
}
