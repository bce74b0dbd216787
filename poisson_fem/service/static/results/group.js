// The jobs on one problem, with a section for each task. The server says which belong together.

import { announce, call, jobPath, news, pause } from "../api.js";
import { button, byId, copier, fill, fromTemplate, html } from "../dom.js";
import { linked } from "../links.js";
import { refusal } from "../remedies.js";
import { tasks, usualTasks } from "../tasks.js";
import { facts } from "./report.js";
import { Section } from "./section.js";
import { Step } from "./step.js";

const POLL = 400; // milliseconds

/** An older link lists companions that the server does not know as such. Only those of this problem count. */
async function listedInLink(problem, signal) {
  const ids = ["sample", "study", "advise"].map((task) => linked()[task]).filter(Boolean);
  const isOwn = async (id) => JSON.stringify((await call(jobPath(id, "/request"), { signal })).problem) === JSON.stringify(problem);
  const own = await Promise.all(ids.map((id) => isOwn(id).catch(() => false)));
  return ids.filter((_, k) => own[k]);
}

export class Group {
  #sections = new Map();
  #problem;
  #page;
  #step;
  #guests = [];
  #wake = () => {};

  /** The `page` has the `form`, and `start(problem, requests)` for a new group. */
  constructor(lead, problem, page, signal) {
    [this.lead, this.#problem, this.#page, this.signal] = [lead, problem, page, signal];
    fill(byId("results"), fromTemplate("group"));
    byId("share").append(copier("Copy link", () => location.href));
    this.#step = new Step(signal, () => this.section("solve").means, (eta) => this.#rerun("sample", { eta, chains: null, steps: null }));
    const others = [...tasks.values()].filter((task) => !usualTasks().includes(task));
    byId("other").append(...others.map(({ name, title, help }) => html("option", { value: name }, `${title}: ${help}`)));
    byId("other").addEventListener("input", ({ target }) => target.value && this.section(target.value));
    news.addEventListener("jobs", () => this.#wake(), { signal });
  }

  /** Show these jobs, and then follow the group. `refused` has the refusals of tasks that did not start. */
  async follow(jobs, refused = new Map()) {
    const wanted = (task) => refused.has(task) || jobs.some((job) => job.task === task);
    for (const task of [...tasks.keys()].filter(wanted)) this.section(task);
    for (const [task, error] of refused) this.section(task).refuse(error);
    this.#describe().catch((error) => this.signal.aborted || fill(byId("subject"), refusal(error)));
    this.#guests = await listedInLink(this.#problem, this.signal);
    for (let ended = null; !this.signal.aborted; ) {
      const woken = new Promise((resolve) => (this.#wake = resolve));
      const newest = new Map((jobs = await this.#jobs()).map((job) => [job.task, job]));
      for (const job of newest.values()) this.section(job.task).show(job);
      const [before, now] = [ended, jobs.filter((job) => job.finished != null).length];
      if ((ended = now) > (before ?? Infinity)) announce("jobs");
      await Promise.race(now < jobs.length ? [woken, pause(POLL)] : [woken]);
    }
  }

  async #jobs() {
    const get = (id, rest) => call(jobPath(id, rest), { signal: this.signal });
    const [{ jobs }, ...guests] = await Promise.all([get(this.lead, "/group"), ...this.#guests.map((id) => get(id))]);
    return [...jobs, ...guests].sort((a, b) => a.created - b.created);
  }

  /** The problem's facts. The usual tasks that apply to it follow those that were run. */
  async #describe() {
    const found = await call("v1/validate", { body: { problem: this.#problem }, signal: this.signal });
    fill(byId("subject"), facts(found.facts));
    for (const task of usualTasks()) if (found.expands || !task.expands) this.section(task.name);
  }

  section(task) {
    if (!this.#sections.has(task)) {
      this.#sections.set(task, new Section(tasks.get(task), this));
      byId("sections").append(this.section(task).element, task === "solve" ? this.#step.element : "");
      byId("contents").append(html("a", { href: `#${task}` }, tasks.get(task).title));
    }
    return this.#sections.get(task);
  }

  #rerun(task, options) {
    const section = this.section(task);
    section.fields.change(options);
    section.element.scrollIntoView({ block: "nearest" });
    section.start();
  }

  /** A remedy may run another task here, or change the problem, which starts a new group. */
  means(section) {
    const { form, start } = this.#page;
    const change = async (keys) => {
      const request = await section.request();
      if (!request) return;
      form.showJob(null, { problem: this.#problem, tasks: [request.task], options: request.options });
      if (!form.problem.change(keys)) return;
      await start((await form.problem.read()).values, [request]).catch((error) => section.refuse(error));
    };
    return { start: (task) => () => this.#rerun(task, {}), problem: { fields: form.problem, change } };
  }

  /** A section's job has this result, or none yet. */
  resulted({ job, actions }, result) {
    if (job.task === "solve") this.#step.setSolve(result?.method === "mesh" ? job : null, result);
    if (job.task !== "sample") return;
    const isOwn = result && !this.#guests.includes(job.id);
    this.#step.setChains(isOwn ? { id: job.id, eta: result.eta } : null);
    if (!result) return;
    const { eta, chains, steps, seed } = result;
    fill(actions, button("Again with a new seed", () => this.#rerun("sample", { eta, chains, steps, seed: seed + 1 })));
  }
}
