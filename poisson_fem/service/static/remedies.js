// A refusal in the page's terms: its remedies name the controls, and those that have no control are left out.

const PROBLEM = { batch_size: "Batch size", replace: "Draw with replacement" };
const CONTROLS = {
  solve: { order: "Order N", tol: "Tolerance", degree: "Element degree", mesh: "Mesh" },
  sample: { chains: "chains", steps: "steps", burn_in: "burn-in" },
  study: { order: "Order N" },
};
const TASKS = { sample: "press “Run chains at this η”", solve: "use the series above" };
const VERBS = { larger: "raise", smaller: "lower", true: "tick", null: "empty" };
const LAST_RESORT = "reparametrize so that the law is rounder, or strengthen the prior";

function change(label, name, value) {
  if (name === "mesh") return `give a ${value === "larger" ? value : "coarser"} “${label}”`;
  return VERBS[value] ? `${VERBS[value]} “${label}”` : `set “${label}” to ${value}`;
}

/** `task` is the one that was refused. */
export function worded({ error, cause, remedies }, task = "solve") {
  if (!remedies?.length) return error;
  const labels = { ...PROBLEM, ...CONTROLS[task] };
  const clauses = remedies.map((remedy) => {
    if (remedy.task) return TASKS[remedy.task];
    const options = Object.entries(remedy.options);
    if (!options.every(([name]) => labels[name])) return null;
    return options.map(([name, value]) => change(labels[name], name, value)).join(" and ") || remedy.text;
  });
  const choice = clauses.filter(Boolean).join(", or ") || LAST_RESORT;
  return `${cause} ${choice[0].toUpperCase()}${choice.slice(1)}.`;
}

/** The job, with its refusal and those that its notes quote in the page's terms. */
export function inPageTerms(job) {
  const quoted = job.result?.quoted ?? [];
  const requote = (text) => quoted.reduce((all, each) => all.replace(each.error, () => worded(each, job.task)), text);
  const result = JSON.parse(JSON.stringify(job.result ?? null), (_, value) => (typeof value === "string" ? requote(value) : value));
  return { ...job, error: worded(job, job.task), result };
}
