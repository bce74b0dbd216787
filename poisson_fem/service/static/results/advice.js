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

function biases({ eta, biases: found }) {
  const row = ([label, each]) => [label, number(each.unbiased, 5), measured(each.bias, each.error, 5), percent(each.relative, 2), each.source];
  return table(`Bias at η = ${number(eta)}`, ["quantity", "under ρ", "bias", "of the sd", "source"], Object.entries(found).map(row));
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
  return [result.eta && largestStep(result, options), tables(result), tables(result.step), result.notes.map(warning)];
}
