// The list of recent jobs. Chains, rates and advice are listed under the solve that they were started from.

import { call, jobPath, send } from "./api.js";
import { byId, fill, html, refusal } from "./dom.js";
import { clipped } from "./format.js";
import { COMPANIONS, isSameProblem, linked, linkTo } from "./links.js";

const [JOBS, ENTRIES, MOST_BYTES] = [32, 8, 200_000];
const WHEN = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
const KEY = "poisson-fem companions";
const requests = new Map();

const origins = () => JSON.parse(localStorage.getItem(KEY)) ?? [];

/** Note which job a companion was started from. Its request does not say. */
export function remember(companion, lead) {
  localStorage.setItem(KEY, JSON.stringify([...origins(), [companion, lead]].slice(-JOBS)));
}

/** Null if the job is gone, or carries too much data to fetch for a label. */
function requestOf({ id }) {
  const small = (response) =>
    response.headers.get("content-length") > MOST_BYTES ? response.body.cancel() : response.json();
  if (!requests.has(id)) requests.set(id, send(jobPath(id, "/request")).then(small).catch(() => null));
  return requests.get(id);
}

async function families() {
  const jobs = (await call(`/v1/jobs?limit=${JOBS}`)).jobs.reverse();
  const [found, leadOf] = [[], new Map(origins())];
  for (const [place, request] of (await Promise.all(jobs.map(requestOf))).entries()) {
    const job = jobs[place];
    const leads = (each) => each.job.task === "solve" && each.request && isSameProblem(each.request, request);
    // One from elsewhere is placed only if there is no doubt.
    const possible = request && COMPANIONS.includes(job.task) ? found.filter(leads) : [];
    const isOwn = (each) => (leadOf.has(job.id) ? each.job.id === leadOf.get(job.id) : possible.length === 1);
    const family = possible.find(isOwn);
    if (family) family.companions[job.task] = job.id;
    else found.unshift({ job, request, companions: {} });
  }
  return found;
}

function entry({ job, request, companions }) {
  const formula = request?.problem.loss ?? request?.problem.log_likelihood ?? `job ${job.id.slice(0, 8)}`;
  const details = [job.task, job.status, WHEN.format(1000 * job.created)].join(" · ");
  const link = { href: linkTo(job.id, companions), "aria-current": job.id === linked().id ? "page" : null };
  return html("li", {}, html("a", link, html("code", {}, clipped(formula, 80)), html("small", {}, details)));
}

/** Show the list afresh, and return its families. */
export async function listRecent() {
  try {
    const found = await families();
    fill(byId("recent"), found.length ? found.slice(0, ENTRIES).map(entry) : html("li", { class: "hint" }, "None yet."));
    return found;
  } catch (error) {
    fill(byId("recent"), html("li", {}, refusal(error.message)));
    return [];
  }
}
