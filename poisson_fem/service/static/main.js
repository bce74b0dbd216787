// The page: a form on one side, and on the other whatever the address names.

import { call, jobPath, signIn } from "./api.js";
import { byId, fill, fromTemplate, refusal } from "./dom.js";
import { Form } from "./form/form.js";
import { linked, linkTo } from "./links.js";
import { listRecent } from "./recent.js";
import { Run } from "./results/run.js";

const results = byId("results");
let showing = new AbortController();
let shownPath = null;

/** Stop following what was shown. Its jobs carry on. */
function turnPage() {
  showing.abort();
  showing = new AbortController();
  shownPath = location.pathname;
  return showing.signal;
}

async function solve(request, companions) {
  const job = await call("/v1/jobs", { body: request });
  history.pushState(null, "", linkTo(job.id, {}));
  new Run(job, request, {}, form, turnPage()).follow(companions);
  results.focus({ preventScroll: true });
  if (Math.abs(results.getBoundingClientRect().top) > innerHeight / 4) results.scrollIntoView();
}

async function openAddress() {
  const [{ id, query }, signal, recent] = [linked(), turnPage(), listRecent()];
  if (!id) {
    document.title = "poisson-fem";
    fill(results, fromTemplate("welcome"));
    return;
  }
  try {
    const job = await call(jobPath(id), { signal });
    const request = await call(jobPath(id, "/request"), { signal });
    // A link that was copied before its companions were started still finds them.
    const companions = (await recent).find((each) => each.job.id === id)?.companions;
    signal.throwIfAborted();
    form.write(request);
    new Run(job, request, { ...companions, ...query }, form, signal).follow([]);
  } catch (error) {
    if (!signal.aborted) fill(results, refusal(error.message));
  }
}

const form = new Form(solve);
await signIn();
form.offer((await call("/examples")).examples);
if (!linked().id) form.pick(0);
addEventListener("popstate", () => location.pathname !== shownPath && openAddress());
await openAddress();
