// The list of recent jobs. Chains, rates and advice are listed under the solve of the same problem before them.

import { call, jobPath, send } from "./api.js";
import { byId, fill, html, refusal } from "./dom.js";
import { clipped } from "./format.js";
import { COMPANIONS, isSameProblem, linked, linkTo } from "./links.js";

const [JOBS, ENTRIES, MOST_BYTES] = [32, 8, 200_000];
const WHEN = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
const requests = new Map();

/** Null if the job is gone, or carries too much data to fetch for a label. */
function requestOf({ id }) {
  const small = (response) =>
    response.headers.get("content-length") > MOST_BYTES ? response.body.cancel() : response.json();
  if (!requests.has(id)) requests.set(id, send(jobPath(id, "/request")).then(small).catch(() => null));
  return requests.get(id);
}

async function families() {
  const jobs = (await call(`/v1/jobs?limit=${JOBS}`)).jobs.reverse();
  const found = [];
  for (const [place, request] of (await Promise.all(jobs.map(requestOf))).entries()) {
    const job = jobs[place];
    const leads = (each) => each.job.task === "solve" && each.request && isSameProblem(each.request, request);
    const family = request && COMPANIONS.includes(job.task) && found.find(leads);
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
