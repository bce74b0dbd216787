// What the page calls each task and option. The options themselves come from the server's schemas.

import { call } from "./api.js";
import { capitalized } from "./dom.js";
import { specOf } from "./fields/schema.js";

// `front` are the options that are always in sight, and `headline` is the fact that answers the task's question.
const KNOWN = {
  advise: { title: "Step size", run: "Find the step", front: ["sd_tolerance"], headline: "largest step" },
  compare: { title: "Comparison of samplers", run: "Compare", front: ["sd_tolerance", "units"] },
  solve: { title: "Corrections", run: "Solve", front: ["order"], expands: true },
  sample: { title: "Chains", run: "Run chains", front: ["eta", "chains", "steps", "seed"] },
  study: { title: "Rates of convergence", run: "Measure the rates", front: ["order", "chains"], expands: true },
};
const LABELS = {
  sd_tolerance: "Tolerance on each sd",
  bias_tolerance: "Tolerance on each mean",
  tol: "Solver's tolerance",
  order: "Order N",
  eta: "Step η",
  etas: "Steps η",
  step: "Your step",
  sd_precision: "Precision on each sd",
  burn_in: "Burn-in",
  observe: "Observables",
  degree: "Element degree",
  map: "Map the bias and cost",
  poisson: "Asymptotic variances",
};

/** By name, with the usual ones first. The page's chains are planned by the server. */
export const tasks = new Map();

export const usualTasks = () => Object.keys(KNOWN).map((name) => tasks.get(name));

export async function loadTasks() {
  const { tasks: offered, planned } = await call("v1/tasks");
  for (const name of new Set([...Object.keys(KNOWN), ...offered.map((each) => each.name)])) {
    const { help, options } = offered.find((each) => each.name === name);
    const { properties = {}, required = [] } = name === "sample" ? planned : options;
    const label = (key) => LABELS[key] ?? capitalized(key.replaceAll("_", " "));
    const specs = Object.entries(properties).map(([key, schema]) => specOf(key, label(key), schema, required.includes(key)));
    tasks.set(name, { name, help, specs, title: capitalized(name), run: "Run", front: required, ...KNOWN[name] });
  }
}

/** The body of a job, less its problem. */
export const requestOf = (task, options) => ({ task, options, planned: task === "sample" || undefined });
