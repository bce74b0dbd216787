// One task of a group: its options, and its newest job as progress, a refusal or a report.

import { call, cancel, jobPath, Refusal, submit } from "../api.js";
import { fill, hint, html } from "../dom.js";
import { Fields } from "../fields/fields.js";
import { refusal } from "../remedies.js";
import { requestOf } from "../tasks.js";
import { downloadOf } from "./downloads.js";
import { Progress } from "./progress.js";
import { figures, report } from "./report.js";

export class Section {
  job = null;
  actions = html("span", { class: "actions" });
  #task;
  #group;
  #downloads = html("div", { class: "downloads" });
  #message = html("div", { class: "message" });
  #body = html("div", { class: "body" });
  #progress = new Progress(() => cancel(this.job.id).catch((error) => this.refuse(error)));
  #turn = new AbortController();
  #isStarting = false;

  /** The `group` has the `lead`, the page's `signal` and the `means` of other remedies, and is told of each result. */
  constructor(task, group) {
    [this.#task, this.#group] = [task, group];
    this.fields = new Fields(task.specs, `${task.name}-`);
    const elements = (isFront) => this.fields.all.filter(({ spec }) => task.front.includes(spec.name) === isFront).map(({ element }) => element);
    const more = elements(false).length > 0 && html("details", {}, html("summary", {}, "More settings"), html("div", { class: "settings" }, elements(false)));
    const listeners = {
      submit: (event) => {
        event.preventDefault();
        this.start();
      },
      input: () => this.#clear(),
    };
    const front = html("div", { class: "front" }, elements(true), html("span", { class: "actions" }, html("button", {}, task.run), this.actions));
    const controls = html("form", { class: "controls", autocomplete: "off", spellcheck: "false", ...listeners }, front, more);
    const header = html("header", {}, html("h2", { id: `${task.name}-title` }, task.title), this.#downloads);
    fill(this.#body, hint(task.help));
    this.element = html("section", { id: task.name, "aria-labelledby": `${task.name}-title` }, header, controls, this.#progress.element, this.#message, this.#body);
  }

  /** What a remedy can do here. An option of the task comes before a key of the problem. */
  get means() {
    const { start, problem } = this.#group.means(this);
    const change = (options) => this.fields.change(options) && this.start();
    return { start, settings: [{ fields: this.fields, change }, problem] };
  }

  /** The request that the fields now make, or null once their mistakes are shown. */
  async request() {
    const { values, mistakes } = await this.fields.read();
    this.fields.complain(mistakes)[0]?.reveal();
    return mistakes.length ? null : requestOf(this.#task.name, values);
  }

  /** A new job takes the place of one that is still under way. */
  async start() {
    if (this.#isStarting) return;
    this.#isStarting = true;
    this.#clear();
    try {
      const [request, earlier] = [await this.request(), this.job];
      if (request) this.show(await submit(request, this.#group.lead), true);
      if (request && earlier && earlier.finished == null) await cancel(earlier.id);
    } catch (error) {
      this.refuse(error);
    }
    this.#isStarting = false;
  }

  refuse(error) {
    if (error.name === "AbortError") return;
    if (this.fields.owns(error)) this.fields.complain([error], this.means);
    else fill(this.#message, refusal(error, this.means));
  }

  /** Take the newest state of a job. Unless it was `startedHere`, a new one brings its options to the fields. */
  show(job, startedHere = false) {
    const isNew = job.id !== this.job?.id;
    if (this.job && (isNew ? job.created < this.job.created : this.job.finished != null)) return;
    this.job = job;
    if (isNew) this.#begin(startedHere || this.#isStarting);
    this.#progress.show(job);
    if (job.status === "failed") fill(this.#message, refusal(new Refusal(job), this.means));
    if (job.status === "cancelled") fill(this.#message, hint("Cancelled."));
    if (job.status === "done") this.#showResult(job).catch((error) => this.refuse(error));
  }

  #clear() {
    fill(this.#message);
    this.fields.complain([]);
  }

  #begin(hasOptions) {
    this.#turn.abort();
    this.#turn = new AbortController();
    this.#clear();
    for (const part of [this.#body, this.#downloads, this.actions]) fill(part);
    this.#group.resulted(this, null);
    if (!hasOptions) this.#get("/request").then(({ options }) => this.fields.write(options), (error) => this.refuse(error));
  }

  /** A file that is still being made is asked for again. */
  async #get(rest, { id } = this.job, signal = AbortSignal.any([this.#turn.signal, this.#group.signal])) {
    try {
      return await call(jobPath(id, rest), { signal });
    } catch (error) {
      if (error.status === 409 && error.message.includes("still being made")) return this.#get(rest, { id }, signal);
      throw error;
    }
  }

  async #showResult(job) {
    fill(this.#body, hint("Waiting for the report…"));
    // A solve's fields are downloaded by the slider, at its step.
    const names = job.downloads.filter((name) => name !== "vtu" || job.task !== "solve");
    fill(this.#downloads, names.map((name) => downloadOf(job, name, (error) => this.refuse(error))));
    const [result, view] = await Promise.all([this.#get("/result"), this.#get("/view")]);
    const pictures = view.plots.length > 0 && html("div", { class: "pictures" }, hint("Drawing the plots…"));
    fill(this.#body, report(view, { means: this.means, headline: this.#task.headline, pictures }));
    this.#group.resulted(this, result);
    if (pictures) fill(pictures, figures(await this.#get("/pictures")));
  }
}
