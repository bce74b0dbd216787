// The fields of a problem: a table, a model in one of three forms, and a sampler.

import { byId, fill } from "../dom.js";
import { Fields } from "../fields/fields.js";

const formula = (name, label, note, placeholder, rows = 2) => ({ name, label, note, placeholder, rows, kind: "formula" });
const positive = (name, label, placeholder) => ({ name, label, placeholder, kind: "number", rule: { above: 0 } });
const count = (name, label, placeholder, least) => ({ name, label, placeholder, kind: "number", rule: { whole: true, least } });
const flag = (name, label, usual) => ({ name, label, usual, kind: "flag" });
const choice = (name, label, ...choices) => ({ name, label, choices, usual: choices[0][0], kind: "choice" });

const FAMILIES = ["gaussian", "student-t", "bernoulli", "binomial", "poisson", "negative-binomial", "gamma"];
// By the element that holds them.
const PARTS = {
  table: [{ name: "data", label: "File", note: "CSV, gzip, Excel, Parquet or Stata", kind: "file", pastes: true }],
  model: [
    formula("regression", "Formula", "in the table's columns", "y ~ a + log(b) + group"),
    choice("family", "Family", ...FAMILIES.map((name) => [name, name])),
    positive("prior_sd", "Prior sd of coefficients", "wide"),
    { name: "parameters", label: "Parameters", placeholder: "mu, tau > 0, theta[8]", kind: "text" },
    formula("loss", "Loss", "of one row, if there is data", "(x**2 - 1)**2/4"),
    formula("log_likelihood", "Log likelihood", "of one row", "normal(y, a + b*t, 1)"),
    formula("log_prior", "Log prior", "optional", "normal(a, 0, 5) + normal(b, 0, 5)", 1),
    positive("beta", "Inverse temperature β", ""),
  ],
  "model-more": [
    { name: "smoothing", label: "Smoothing of kinks", placeholder: "none", kind: "number", rule: { least: 0 } },
    { name: "start", label: "Search for modes from", note: "one point to a line", placeholder: "automatic", kind: "points" },
  ],
  sampler: [
    choice("scheme", "Scheme", ["euler", "SGLD"], ["sghmc", "SGHMC"], ["implicit-euler", "Implicit Euler"], ["heun", "Heun"]),
    positive("friction", "Friction", "automatic"),
    count("refresh", "Updates per refresh", "never refresh", 2),
    count("batch_size", "Batch size", "all rows", 1),
    flag("reshuffle", "Reshuffle each epoch", false),
    flag("drop_last", "Skip a short last batch", false),
    flag("replace", "Draw with replacement", true),
    choice("control_variates", "Control variates", [false, "none"], [true, "at the mode"]),
    choice("preconditioner", "Preconditioner", [null, "none"], ["diagonal", "diagonal"], ["dense", "dense"]),
  ],
};
// Each form of model is named by the key of its formula, and has these others.
const FORMS = { regression: ["family", "prior_sd"], log_likelihood: ["parameters", "log_prior"], loss: ["parameters"] };

/** A flat list is one point, or for a lone number among the parameters a point for each entry. */
function pointsOf({ start, parameters }) {
  const points = [start].flat();
  const isScalar = /^[^,[]*$/.test(String(parameters ?? ","));
  return Array.isArray(points[0]) ? points : isScalar ? points.map((each) => [each]) : [points];
}

export class ProblemFields extends Fields {
  #switch = byId("form").elements.form;
  #betas = {};
  #shownForm = null;
  #hasOwnPrior = false; // a regression has one only in a job from elsewhere
  #lender = null; // the example's columns and batch size, while the form holds its table

  constructor() {
    super(Object.values(PARTS).flat());
    for (const [id, specs] of Object.entries(PARTS)) fill(byId(`${id}-fields`), specs.map(({ name }) => this.get(name).element));
    byId("form").addEventListener("input", () => this.#arrange());
    this.get("data").element.addEventListener("input", () => (this.#lender = null));
    for (const { control } of [this.get("loss"), this.get("log_likelihood")]) {
      const isLent = (word) => this.#lender?.columns.includes(word);
      const isTypedOver = () => control.selectionEnd - control.selectionStart === control.value.length;
      control.addEventListener("beforeinput", () => isTypedOver() && this.#returnTable());
      control.addEventListener("input", () => control.value.split(/\W/).some(isLent) || this.#returnTable());
    }
  }

  /** A formula that has not been started is no mistake yet. */
  get isStarted() {
    return Boolean(this.get(this.#switch.value).state.trim());
  }

  get formula() {
    return this.get(this.#switch.value);
  }

  write(problem, isExample = false) {
    super.write({ ...problem, start: problem.start == null ? null : pointsOf(problem) });
    const isLent = isExample && problem.data;
    if (isLent) this.get("data").set(problem.data, "The example's table");
    const form = Object.keys(FORMS).find((key) => problem[key] != null) ?? "regression";
    const lender = isLent ? { columns: Object.keys(problem.data), batch: this.get("batch_size").state } : null;
    this.#begin({ form, betas: {}, lender, hasOwnPrior: form === "regression" && problem.log_prior != null });
  }

  change(options) {
    const isWhole = super.change(options);
    this.#arrange();
    return isWhole;
  }

  get state() {
    return { fields: super.state, form: this.#switch.value, betas: { ...this.#betas }, lender: this.#lender, hasOwnPrior: this.#hasOwnPrior };
  }

  set state(state) {
    super.state = state.fields;
    this.#begin(state);
  }

  #begin({ form, betas, lender, hasOwnPrior }) {
    [this.#switch.value, this.#shownForm, this.#betas] = [form, form, { ...betas }];
    [this.#lender, this.#hasOwnPrior] = [lender, hasOwnPrior];
    this.#arrange();
  }

  /** Show the fields that apply. Each form has a β of its own: one left over from a loss would temper a posterior. */
  #arrange() {
    const [form, beta] = [this.#switch.value, this.get("beta")];
    if (this.#shownForm && form !== this.#shownForm) {
      [this.#betas[this.#shownForm], beta.state] = [beta.state, this.#betas[form] ?? ""];
    }
    this.#shownForm = form;
    beta.control.placeholder = form === "loss" ? "" : "n, the rows";
    const [hasMomentum, reshuffles] = [this.get("scheme").value() === "sghmc", this.get("reshuffle").state];
    const shown = { friction: hasMomentum, refresh: hasMomentum, drop_last: reshuffles, replace: !reshuffles };
    for (const name of Object.entries(FORMS).flat(2)) shown[name] = name === form || FORMS[form].includes(name);
    shown.log_prior ||= form === "regression" && this.#hasOwnPrior;
    for (const [name, isShown] of Object.entries(shown)) this.get(name).element.hidden = !isShown;
  }

  /** An example's table and batches go with its formula: under another, its rows would silently count as n. */
  #returnTable() {
    if (!this.#lender) return;
    if (this.get("batch_size").state === this.#lender.batch) this.get("batch_size").set();
    this.get("data").set();
    this.#lender = null;
  }
}
