// The list of jobs, a group to an entry. It can be searched, and its jobs cancelled and deleted.

import { announce, call, cancel, jobPath, news, queryOf, send } from "./api.js";
import { button, byId, code, counted, fill, hint, html } from "./dom.js";
import { linked, linkTo } from "./links.js";
import { refusal } from "./remedies.js";
import { tasks } from "./tasks.js";

const PAGE = 60; // jobs
const [BUSY, IDLE, TYPING] = [1500, 15_000, 200]; // milliseconds until the next look
const WHEN = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

const isUnderWay = (job) => job.finished == null;

export class Recent {
  #limit = PAGE;
  #timer;
  #asking = new AbortController();
  #shown = "";

  constructor() {
    byId("search").addEventListener("input", () => this.#later(TYPING));
    byId("older").addEventListener("click", () => this.#list((this.#limit += PAGE)));
    news.addEventListener("jobs", () => this.refresh());
    document.addEventListener("visibilitychange", () => this.refresh());
  }

  refresh() {
    this.#later(50);
  }

  #later(delay) {
    clearTimeout(this.#timer);
    if (!document.hidden) this.#timer = setTimeout(() => this.#list(this.#limit), delay);
  }

  async #list(limit) {
    this.#asking.abort();
    const { signal } = (this.#asking = new AbortController());
    const search = byId("search").value;
    try {
      const { jobs } = await call(`v1/jobs?${queryOf({ limit, search })}`, { signal });
      this.#later(jobs.some(isUnderWay) ? BUSY : IDLE);
      byId("older").hidden = jobs.length < limit;
      // Drawing it again would take the focus from its buttons.
      const shown = JSON.stringify([linked().job, search, jobs.map(({ id, status }) => [id, status])]);
      if (shown === this.#shown) return;
      this.#shown = shown;
      const groups = [...Map.groupBy(jobs, (job) => job.lead ?? job.id)];
      fill(byId("recent"), groups.length ? groups.map(entry) : html("li", {}, hint(search ? "No job matches." : "None yet.")));
    } catch (error) {
      this.#shown = "";
      if (!signal.aborted) fill(byId("recent"), html("li", {}, refusal(error)));
    }
  }
}

/** The jobs are newest first. Each task shows its newest, and any other that is under way. */
function entry([lead, jobs]) {
  const [{ model, data, created }] = jobs;
  const failed = (error) => element.append(refusal(error));
  const remove = async () => {
    const { length } = (await call(jobPath(lead, "/group"))).jobs;
    if (!confirm(`Delete ${counted(length, "job")} on ${model}, with all results?`)) return;
    await send(jobPath(lead), { method: "DELETE" });
    announce("jobs");
  };
  const chip = (job) => {
    const title = tasks.get(job.task)?.title ?? job.task;
    const stop = isUnderWay(job) && button("Cancel", () => cancel(job.id).catch(failed), { class: "quiet", "aria-label": `Cancel ${title}` });
    return html("li", { class: job.status }, title, job.status !== "done" && `: ${job.status}`, stop);
  };
  const listed = jobs.filter((job) => isUnderWay(job) || job === jobs.find(({ task }) => task === job.task)).reverse();
  const isCurrent = linked().job === lead || jobs.some(({ id }) => id === linked().job);
  const details = html("small", {}, [data, WHEN.format(1000 * created)].filter(Boolean).join(" · "));
  const element = html(
    "li",
    { "aria-current": isCurrent ? "page" : null },
    html("a", { href: linkTo(lead) }, code(model ?? `job ${lead.slice(0, 8)}`), details),
    button("Delete", () => remove().catch(failed), { class: "quiet" }),
    html("ul", {}, listed.map(chip)),
  );
  return element;
}
