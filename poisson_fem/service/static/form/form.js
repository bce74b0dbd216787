// The form: an example, a job's problem or the user's draft, checked by the server as it is typed.

import { call, Refusal } from "../api.js";
import { button, byId, counted, fill, html } from "../dom.js";
import { linked } from "../links.js";
import { refusal } from "../remedies.js";
import { keepDraft, keptDraft } from "./draft.js";
import { ProblemFields } from "./problem.js";
import { Wishes } from "./wishes.js";

const PAUSE = 400; // milliseconds without a key before a check
const BLANK = { problem: {}, tasks: ["advise", "compare"] };

export class Form {
  problem = new ProblemFields();
  #wishes = new Wishes();
  #menu = byId("example");
  #examples;
  #start;
  #checking = new AbortController();
  #edits = 0;
  #editsAtPress = 0;
  #isSubmitting = false;

  /** `start(problem, requests)` submits the jobs and returns the first one's id, or throws its refusal. */
  constructor(examples, start) {
    [this.#examples, this.#start] = [examples, start];
    this.#menu.append(...examples.map(({ title }, place) => html("option", { value: place }, title)));
    const on = (kind, listener) => byId("form").addEventListener(kind, listener);
    on("submit", (event) => {
      event.preventDefault();
      this.#editsAtPress = this.#edits;
      if (!this.#isSubmitting) this.#submit();
    });
    on("keydown", (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && byId("run").click());
    on("input", ({ target }) => (target === this.#menu ? this.#pick(target.value) : this.#edited()));
    on("uploaded", () => keptDraft() && keepDraft(keptDraft().state, keptDraft().job));
    byId("form").inert = false;
  }

  /** With no job in sight: the draft, or else the first example. */
  showHome() {
    this.#pick(keptDraft() ? "draft" : "0");
  }

  /** The draft that was typed beside this job, or else the job as {problem, tasks, options}. */
  showJob(id, job) {
    if (id && keptDraft()?.job === id) this.#pick("draft");
    else this.#write(job, "job");
  }

  #pick(choice) {
    if (choice !== "draft" || !keptDraft()) return this.#write(this.#examples[choice] ?? BLANK, choice);
    ({ problem: this.problem.state, wishes: this.#wishes.state } = keptDraft().state);
    this.#changed(choice, 0);
  }

  #write({ problem, tasks, options }, choice) {
    this.problem.write(problem, choice in this.#examples);
    this.#wishes.fields.write(options);
    this.#wishes.ticked = tasks;
    this.#changed(choice, 0);
  }

  #edited() {
    keepDraft({ problem: this.problem.state, wishes: this.#wishes.state }, linked().job);
    this.#changed("draft", PAUSE);
  }

  #changed(choice, pause) {
    this.#menu.value = choice;
    this.#menu.options[0].text = keptDraft() ? "Your draft" : "Your own problem";
    this.#menu.options[1].hidden = this.#menu.options[1].disabled = choice !== "job";
    fill(byId("example-about"), this.#examples[choice]?.about);
    fill(byId("understood"));
    this.#edits += 1;
    this.#checking.abort();
    const { signal } = (this.#checking = new AbortController());
    setTimeout(() => signal.aborted || this.#check(signal).catch(() => {}), pause);
  }

  /** The problem and the requests, or null once all their mistakes are shown. Only an abort is thrown. */
  async #check(signal) {
    const { values: problem, mistakes } = await this.problem.read();
    const wished = await this.#wishes.fields.read();
    mistakes.push(...wished.mistakes);
    signal?.throwIfAborted();
    if (mistakes.length) this.#complain(mistakes);
    const validated = (request) => call("v1/validate", { body: { ...request, problem }, signal, once: !signal });
    try {
      // Without its table, each of a formula's columns would be called a mistake.
      if (this.problem.isStarted && !mistakes.some(({ field }) => field === "data")) {
        this.#understand(await validated({}));
        const solve = this.#wishes.requests(wished.values).find(({ task }) => task === "solve");
        if (solve) await validated(solve);
      }
    } catch (error) {
      signal?.throwIfAborted();
      mistakes.push(error);
    }
    this.#complain(mistakes);
    return mistakes.length ? null : { problem, requests: this.#wishes.requests(wished.values) };
  }

  #understand({ parameters, rows, columns, labels = {}, beta, noisy, expands }) {
    const sizes = [counted(parameters.length, "parameter"), rows ? counted(rows, "row") : "no data"];
    fill(byId("understood"), [...sizes, `β = ${Number(beta.toPrecision(6))}`, `${noisy ? "noisy" : "exact"} gradient`].join(" · "));
    this.problem.get("data").markUsed([...columns, ...Object.keys(labels)]);
    this.#wishes.allow(expands);
  }

  /** Each mistake stands at its field, and the fields are named by the button, which is always in sight. */
  #complain(mistakes) {
    const groups = [this.problem, this.#wishes.fields];
    const changer = (fields) => (options) => {
      fields.change(options);
      this.#edited();
    };
    const only = (task) => () => {
      this.#wishes.ticked = [task];
      this.#edited();
    };
    const means = { settings: groups.map((fields) => ({ fields, change: changer(fields) })), start: (task) => this.#wishes.offers(task) && only(task) };
    const faulty = groups.flatMap((fields) => fields.complain(mistakes, means));
    const links = faulty.map((field) => button(field.spec.label, () => field.reveal(), { class: "quiet" }));
    const strays = mistakes.filter((each) => !groups.some((fields) => fields.owns(each)));
    fill(byId("mistakes"), links.length > 0 && html("p", { class: "mistake" }, "To correct:", links), strays.map((each) => refusal(each, means, "mistake")));
  }

  /** One at a time. A press meanwhile counts if the form has changed since it was read. */
  async #submit() {
    let editsSent;
    this.#isSubmitting = true;
    byId("run").ariaBusy = "true";
    try {
      let checked;
      while (editsSent !== this.#edits) {
        editsSent = this.#edits;
        this.#checking.abort();
        checked = await this.#check();
      }
      if (checked) await this.#send(checked);
    } catch (error) {
      this.#complain([error]);
    }
    byId("form").querySelector("[aria-invalid=true]")?.focus();
    [this.#isSubmitting, byId("run").ariaBusy] = [false, null];
    if (this.#editsAtPress > editsSent) await this.#submit();
  }

  async #send({ problem, requests }) {
    if (!this.problem.isStarted) throw new Refusal({ error: "Write the model here.", field: this.problem.formula.spec.name });
    if (!requests.length) throw new Refusal({ error: "Tick something to find." });
    const job = await this.#start(problem, requests);
    if (this.#menu.value === "draft") keepDraft(keptDraft().state, job);
  }
}
