// Everything shown for one job: its problem, its result, and the companion jobs on the same problem.

import { call, jobPath, Refusal } from "../api.js";
import { byId, fill, fromTemplate, hint, html, refusal, warning } from "../dom.js";
import { clipped, number, typedCount, typedNumber } from "../format.js";
import { COMPANIONS, isSameProblem, linkTo } from "../links.js";
import { listRecent, remember } from "../recent.js";
import { advice } from "./advice.js";
import { Panel } from "./panel.js";
import { rates } from "./rates.js";
import { Sampler } from "./sampler.js";
import { roundedDown } from "./slider.js";
import { fieldPlots, solutionTables } from "./solution.js";
import { Step } from "./step.js";

const SECTIONS = { solve: "solution", sample: "step", study: "rates", advise: "advice", other: "other" };
const NO_MESH =
  "This was solved by polynomials, which give means but no densities to draw. The report plots each parameter's bias.";
const ROW_GRADIENTS = 2 ** 15; // in one step of all the chains, unless they would be too few

function subject({ loss, log_likelihood: likelihood, log_prior: prior, beta, batch_size: batch, replace, scheme }) {
  const formulas = Object.entries({ loss, "log likelihood": likelihood, "log prior": prior }).filter(([, text]) => text);
  const gradient = batch ? `batches of ${batch}, ${replace === false ? "without" : "with"} replacement` : "full gradient";
  return [
    formulas.map(([name, text]) => html("p", {}, html("small", {}, name), " ", html("code", {}, clipped(text, 400)))),
    hint(`β = ${beta == null ? "n" : number(beta, 8)} · ${gradient} · ${scheme ?? "euler"} steps`),
  ];
}

async function copyLink() {
  const said = byId("copied");
  try {
    await navigator.clipboard.writeText(location.href);
    said.textContent = "Copied";
  } catch {
    said.textContent = "Copy it from the address bar";
  }
  setTimeout(() => fill(said), 4000);
}

export class Run {
  #job;
  #request;
  #query;
  #form;
  #signal;
  #panels;
  #step;
  #linking;

  constructor(job, request, query, form, signal) {
    [this.#job, this.#request, this.#query, this.#form, this.#signal] = [job, request, query, form, signal];
    fill(byId("results"), fromTemplate("run"));
    fill(byId("subject"), subject(request.problem));
    document.title = `${clipped(request.problem.loss ?? request.problem.log_likelihood)} · poisson-fem`;
    byId("other-title").textContent = `The task ${job.task}`;
    byId("copy").addEventListener("click", () => {
      this.#writeLink();
      copyLink();
    });
    this.#step = new Step(query, (chosen) => this.#link(chosen));
    const vtuQuery = () => (this.#step.eta > 0 ? `?eta=${encodeURIComponent(this.#step.eta)}` : "");
    this.#panels = Object.fromEntries(Object.entries(SECTIONS).map(([task, id]) => [task, new Panel(id, signal, vtuQuery)]));
    for (const task of COMPANIONS) {
      this.#panels[task].controls.addEventListener("submit", (event) => {
        event.preventDefault();
        this.#start(task);
      });
    }
  }

  /** Follow the job and the companions in its link. Once it is solved, start those that are `wanted`. */
  async follow(wanted) {
    listRecent();
    const restored = Promise.all(COMPANIONS.filter((task) => this.#query[task]).map((task) => this.#restore(task)));
    const [solved] = await Promise.all([restored.then(() => this.#lead()), this.#sizeChains()]);
    if (this.#signal.aborted) return;
    // Chains take losses that the solver refuses.
    for (const task of solved || this.#job.task !== "solve" ? COMPANIONS : ["sample"]) {
      this.#panels[task].section.hidden = false;
    }
    if (solved) for (const task of wanted) await this.#start(task);
  }

  /** Whether it gave a solution. A companion in the link takes the place of a job of the same task. */
  async #lead() {
    if (this.#signal.aborted || this.#query[this.#job.task]) return false;
    const job = await this.#show(this.#job, this.#request);
    if (job?.status === "failed") this.#form.blame(this.#request, new Refusal(job.error, job.field));
    return job?.status === "done" && job.task === "solve" && this.#showSolution(job);
  }

  async #showSolution({ id, result }) {
    if (result.method === "polynomial") return this.#showPolynomials(id, result);
    const plots = html("div", {}, hint("Drawing…"));
    fill(this.#panels.solve.body, plots, solutionTables(result));
    try {
      const sampler = await Sampler.of(id, this.#signal);
      const plane = sampler.dimension === 2 ? sampler.plane(0, 1) : null;
      const marginals = result.parameters.map((_, k) => sampler.marginal(k));
      fill(plots, fieldPlots(sampler, { line: sampler.dimension === 1 ? marginals[0] : null, plane }));
      this.#panels.sample.section.hidden = false;
      this.#step.setSolution(sampler, result, marginals, plane);
      return true;
    } catch (error) {
      fill(plots, refusal(error.message));
      return false;
    }
  }

  /** They give no density to draw. Chains start from a stable step that widens no parameter by much over 5%. */
  async #showPolynomials(id, result) {
    fill(this.#panels.solve.body, hint(NO_MESH), solutionTables(result));
    const view = await call(jobPath(id, "/evaluate"), { body: {}, signal: this.#signal }).catch(() => null);
    const widening = Math.max(...Object.values(result.by_parameter).map(({ sd, sd_bias: bias }) => Math.abs(bias / sd) || 0));
    const usual = Math.min(0.05 / widening, (view?.stability_limit ?? Infinity) / 10, 0.1 / (result.spectral_gap ?? 1));
    this.#step.expectChains(result.density?.eta ?? roundedDown(usual, 2));
    return true;
  }

  /** Fewer chains where each step is dear. */
  async #sizeChains() {
    const { problem } = this.#request;
    const field = this.#panels.sample.controls.elements.chains;
    const found = await call("/v1/validate", { body: { problem }, signal: this.#signal }).catch(() => null);
    const rows = problem.batch_size ?? (found?.rows || 1);
    field.value ||= Math.min(Math.max(2 ** Math.floor(Math.log2(ROW_GRADIENTS / rows)), 64), 4096);
  }

  #options(task) {
    const { order, observe } = this.#request.options ?? {};
    const fields = this.#panels[task].controls.elements;
    const typed = (name) => typedCount(fields[name].value);
    const { length: dimension } = this.#request.problem.parameters;
    if (task === "sample") {
      // Wide bins keep the histogram's noise below the bias.
      const [eta, bins] = [this.#step.eta, dimension > 1 ? 36 : 56];
      return { eta, bins, observe, chains: typed("chains"), steps: typed("steps"), burn_in: typed("burn_in") };
    }
    if (task === "advise") return { sd_tolerance: typedNumber(fields.sd_tolerance.value) };
    // In three dimensions chains are the only referee.
    return { order: order ?? undefined, observe, chains: fields.chains.checked || dimension > 2 };
  }

  async #start(task) {
    const request = { task, problem: this.#request.problem, options: this.#options(task) };
    try {
      const job = await call("/v1/jobs", { body: request, signal: this.#signal });
      remember(job.id, this.#job.id);
      this.#link({ [task]: job.id });
      this.#writeLink();
      this.#show(job, request, true);
    } catch (error) {
      this.#panels[task].refuse(error);
    }
  }

  async #restore(task) {
    try {
      const get = (rest) => call(jobPath(this.#query[task], rest), { signal: this.#signal });
      const [job, request] = await Promise.all([get(""), get("/request")]);
      if (job.task !== task || !isSameProblem(request, this.#request)) {
        throw new Refusal(`The link's ${task} job is of another problem or task, so it is not shown. Run it again.`);
      }
      this.#show(job, request);
    } catch (error) {
      this.#panels[task].refuse(error);
    }
  }

  /** Follow a job in its section, and show any result but a solve's. */
  async #show(started, request, owned) {
    const [panel, options] = [this.#panels[started.task] ?? this.#panels.other, request.options ?? {}];
    for (const field of panel.controls?.querySelectorAll("[name]") ?? []) {
      if (options[field.name] != null) field[field.type === "checkbox" ? "checked" : "value"] = options[field.name];
    }
    if (started.task === "sample") {
      this.#step.expectChains(options.eta);
      this.#step.setChains(null);
    }
    const job = await panel.follow(started, owned);
    if (job && started.finished == null) listRecent();
    if (job?.status !== "done" || job.task === "solve") return job;
    if (job.task === "sample") this.#step.setChains(job.result);
    const view = { sample: ({ notes }) => notes.map(warning), study: rates, advise: advice }[job.task] ?? plain;
    fill(panel.body, view(job.result, options));
    return job;
  }

  /** Browsers limit how often the address may change, and a slider moves faster. */
  #link(changes) {
    Object.assign(this.#query, changes);
    clearTimeout(this.#linking);
    this.#linking = setTimeout(() => this.#writeLink(), 200);
  }

  #writeLink() {
    if (!this.#signal.aborted) history.replaceState(null, "", linkTo(this.#job.id, this.#query));
  }
}

const plain = (result) => [
  hint("Its tables and plots are in the report. This is its JSON document."),
  html("pre", { tabindex: 0 }, JSON.stringify(result, null, 2)),
];
