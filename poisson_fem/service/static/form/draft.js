// What the user last typed, and beside which job. It outlasts a reload, an example and a look at another job.

const KEY = "poisson-fem draft";

let draft = JSON.parse(sessionStorage.getItem(KEY));

/** {state, job}, or null. */
export const keptDraft = () => draft;

export function keepDraft(state, job) {
  draft = { state, job };
  // A long pasted table may not fit, and its upload then stands for it.
  for (const replacer of [null, (key, value) => (key === "pasted" ? undefined : value)]) {
    try {
      return sessionStorage.setItem(KEY, JSON.stringify(draft, replacer));
    } catch {
      sessionStorage.removeItem(KEY);
    }
  }
}
