// A link names a job, and in its query the companions on the same problem: /jobs/ID?sample=ID&study=ID&eta=0.1.

export const COMPANIONS = ["sample", "study", "advise"];

export function linkTo(id, query) {
  const search = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value != null)));
  return `/jobs/${encodeURIComponent(id)}${search && `?${search}`}`;
}

/** The job and the query of the present address. Only known keys are kept, so only they are shared again. */
export function linked() {
  const id = location.pathname.match(/^\/jobs\/([^/]+)$/)?.[1];
  const search = [...new URLSearchParams(location.search)];
  return { id, query: Object.fromEntries(search.filter(([key]) => [...COMPANIONS, "eta", "terms"].includes(key))) };
}

export const isSameProblem = (one, other) => JSON.stringify(one.problem) === JSON.stringify(other.problem);
