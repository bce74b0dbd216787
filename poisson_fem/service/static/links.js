// A link names a job, and perhaps the slider's place: ?job=ID&eta=0.1&terms=2. The server knows the job's group.

import { queryOf } from "./api.js";

export const linkTo = (job, query = {}) => `?${queryOf({ job, ...query })}`;

export const linked = () => Object.fromEntries(new URLSearchParams(location.search));

let rewriting;

/** Browsers limit how often the address may change, and a slider moves faster. */
export function relink(changes, signal) {
  clearTimeout(rewriting);
  rewriting = setTimeout(() => signal.aborted || history.replaceState(null, "", `?${queryOf({ ...linked(), ...changes })}`), 150);
}
