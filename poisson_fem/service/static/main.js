// The page: a form on one side, and on the other whatever the address names.

import { call, jobPath, signIn, submit } from "./api.js";
import { byId, fill, fromTemplate } from "./dom.js";
import { Form } from "./form/form.js";
import { linked, linkTo } from "./links.js";
import { Recent } from "./recent.js";
import { refusal } from "./remedies.js";
import { Group } from "./results/group.js";
import { loadTasks } from "./tasks.js";
import { offerThemes } from "./theme.js";

const results = byId("results");
let showing = new AbortController();
let shownJob = null;

/** Stop following what was shown. Its jobs carry on. */
function turnPage() {
  showing.abort();
  [showing, shownJob] = [new AbortController(), linked().job];
  recent.refresh();
  return showing.signal;
}

function turnToResults() {
  results.focus({ preventScroll: true });
  if (Math.abs(results.getBoundingClientRect().top) > innerHeight / 4) results.scrollIntoView();
}

const failed = (signal) => (error) => signal.aborted || fill(results, refusal(error));

function show(jobs, problem, signal, refused) {
  document.title = `${jobs[0].model?.slice(0, 40)} · poisson-fem`;
  return new Group(jobs[0].id, problem, { form, start }, signal).follow(jobs, refused);
}

/** The server has every job before the address changes, so none depends on this page staying open. */
async function start(problem, [first, ...others]) {
  const [jobs, refused] = [[await submit({ ...first, problem })], new Map()];
  for (const request of others) {
    await submit(request, jobs[0].id).then((job) => jobs.push(job), (error) => refused.set(request.task, error));
  }
  history.pushState(null, "", linkTo(jobs[0].id));
  const signal = turnPage();
  show(jobs, problem, signal, refused).catch(failed(signal));
  turnToResults();
  return jobs[0].id;
}

async function openJob(id, signal) {
  const { jobs } = await call(jobPath(id, "/group"), { signal });
  const newest = [jobs[0], ...["solve", "compare", "advise"].map((task) => jobs.findLast((job) => job.task === task))];
  const [{ problem }, solve, ...advice] = await Promise.all(newest.map((job) => job && call(jobPath(job.id, "/request"), { signal })));
  const options = { ...solve?.options, sd_tolerance: advice.findLast(Boolean)?.options?.sd_tolerance };
  form.showJob(id, { problem, options, tasks: jobs.map(({ task }) => task) });
  await show(jobs, problem, signal);
}

function openAddress() {
  const signal = turnPage();
  if (shownJob) return openJob(shownJob, signal).catch(failed(signal));
  document.title = "poisson-fem";
  fill(results, fromTemplate("welcome"));
  form.showHome();
}

/** The page's own links need no reload, which would end an upload. */
function followLink(event) {
  const link = event.target.closest(".recent a, .masthead a");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.pushState(null, "", link.href);
  openAddress();
  if (shownJob) turnToResults();
}

offerThemes();
await signIn();
const [{ examples }] = await Promise.all([call("examples"), loadTasks()]);
const [form, recent] = [new Form(examples, start), new Recent()];
addEventListener("click", followLink);
addEventListener("popstate", () => linked().job !== shownJob && openAddress());
openAddress();
