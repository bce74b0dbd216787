// The form: to and from the body of a solve, checked by the server as it is typed.

import { call } from "../api.js";
import { byId, html } from "../dom.js";
import { counted, number, typedCount, typedNumber } from "../format.js";
import { FileField } from "./files.js";
import { Mistakes } from "./mistakes.js";

const PAUSE = 400; // milliseconds without a key before a check
const FORMULAS = ["loss", "log_likelihood", "log_prior"];
const OPTIONS = ["order", "tol", "degree"];
const COUNTS = ["batch_size", "order", "degree"];

const text = (id) => byId(id).value;
const pieces = (whole, separator) => whole.split(separator).map((each) => each.trim()).filter(Boolean);
const typed = (id) => (COUNTS.includes(id) ? typedCount : typedNumber)(text(id));
const numbers = (ids) => Object.fromEntries(ids.map((id) => [id, typed(id)]));

export class Form {
  #element = byId("form");
  #mistakes = new Mistakes(this.#element);
  #files = {
    data: new FileField("data", () => this.#dataChanged(), byId("pasted")),
    mesh: new FileField("mesh", () => this.#edited()),
  };
  #examples = [];
  #lender = null; // the example's problem, while the form holds its table
  #edits = 0;
  #checking = new AbortController();
  #otherBeta = "";
  #isSubmitting = false;
  #editsAtPress = 0;

  /** `solve(request, companions)` submits the job, or throws its refusal. */
  constructor(solve) {
    const on = (kind, listener) => this.#element.addEventListener(kind, listener);
    on("submit", (event) => {
      event.preventDefault();
      this.#editsAtPress = this.#edits;
      if (!this.#isSubmitting) this.#submit(solve);
    });
    on("keydown", (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && byId("solve").click());
    on("beforeinput", ({ target }) => {
      if (isOfRows(target) && target.selectionEnd - target.selectionStart === target.value.length) this.#returnTable();
    });
    on("input", ({ target }) => {
      const isLent = (word) => Object.hasOwn(this.#lender?.data ?? {}, word);
      if (isOfRows(target) && !target.value.split(/\W/).some(isLent)) this.#returnTable();
      if (target.id === "example") this.pick(target.selectedIndex - 1);
      else if (target.name === "form") this.#switchForm();
      else if (target.name !== "also") this.#edited();
    });
  }

  offer(examples) {
    this.#examples = examples;
    byId("example").append(...examples.map(({ title }) => html("option", {}, title)));
  }

  /** At −1 there is no example, and the form is emptied. */
  pick(place) {
    const example = this.#examples[place];
    this.write(example ?? { problem: { parameters: ["x"], beta: 1 } }, "The example's table");
    this.#lender = example?.problem.data ? example.problem : null;
    this.#name(place);
  }

  write({ problem, options }, tableTitle) {
    const values = {
      ...problem,
      ...Object.fromEntries(OPTIONS.map((id) => [id, options?.[id]])),
      parameters: [problem.parameters].flat().join(", "),
      scheme: problem.scheme ?? "euler",
      observe: options?.observe?.map((formula) => formula.replaceAll("\n", " ")).join("\n"),
      start: startText(problem),
    };
    const ids = ["parameters", ...FORMULAS, "beta", "batch_size", "scheme", ...OPTIONS, "observe", "start"];
    for (const id of ids) byId(id).value = values[id] ?? "";
    byId("replace").checked = problem.replace ?? true;
    this.#files.data.set(problem.data, tableTitle);
    this.#lender = null;
    this.#files.mesh.set(options?.mesh);
    this.#element.elements.form.value = problem.log_likelihood == null ? "loss" : "posterior";
    this.#otherBeta = "";
    this.#showForm();
    this.#edited(0);
  }

  /** Put a job's refusal at its field too, if the form still holds that job. */
  async blame(request, refusal) {
    const isUnchanged = JSON.stringify(await this.#read().catch(() => null)) === JSON.stringify(request);
    if (!isUnchanged || !this.#mistakes.isField(refusal.field)) return;
    this.#checking.abort();
    this.#mistakes.show(refusal);
  }

  get #isLoss() {
    return this.#element.elements.form.value === "loss";
  }

  async #read() {
    const edits = this.#edits;
    const [data, mesh] = [await this.#files.data.value(), await this.#files.mesh.value()];
    if (edits !== this.#edits) return this.#read(); // one file may have changed while the other was sent
    const model = this.#isLoss
      ? { loss: text("loss") }
      : { log_likelihood: text("log_likelihood"), log_prior: text("log_prior").trim() || undefined };
    const start = pieces(text("start"), "\n").map((line) => pieces(line, /[,\s]/).map(typedNumber));
    const problem = {
      parameters: pieces(text("parameters"), ","),
      ...model,
      ...numbers(["beta", "batch_size"]),
      data,
      replace: byId("replace").checked,
      scheme: text("scheme"),
      start: start.length ? start : undefined,
    };
    return { task: "solve", problem, options: { ...numbers(OPTIONS), observe: pieces(text("observe"), "\n"), mesh } };
  }

  /** Each form has a β of its own: one left over from a loss would silently temper a posterior. */
  #switchForm() {
    [byId("beta").value, this.#otherBeta] = [this.#otherBeta, text("beta")];
    this.#showForm();
    this.#edited();
  }

  #showForm() {
    for (const field of this.#element.querySelectorAll("[data-form]")) {
      field.hidden = field.dataset.form !== this.#element.elements.form.value;
    }
    byId("beta").placeholder = this.#isLoss ? "" : "n, the rows";
  }

  /** An example's table and batches go with its formula: under another, its rows would silently count as n. */
  #returnTable() {
    if (!this.#lender) return;
    if (typed("batch_size") === this.#lender.batch_size) byId("batch_size").value = "";
    this.#files.data.set(undefined);
    this.#lender = null;
  }

  #dataChanged() {
    this.#lender = null;
    this.#edited();
  }

  #name(place) {
    byId("example").selectedIndex = place + 1;
    byId("example-about").textContent = this.#examples[place]?.about ?? "";
  }

  #edited(pause = PAUSE) {
    this.#edits += 1;
    this.#name(-1);
    this.#checking.abort();
    const { signal } = (this.#checking = new AbortController());
    setTimeout(() => signal.aborted || this.#check(signal), pause);
  }

  async #check(signal) {
    byId("understood").textContent = "";
    try {
      const body = await this.#read();
      // A formula that has not been started is no mistake yet.
      if (!(body.problem.loss ?? body.problem.log_likelihood).trim()) return this.#mistakes.clear();
      const found = await call("/v1/validate", { body, signal });
      this.#mistakes.clear();
      this.#files.data.markUsed(found.columns);
      byId("understood").textContent = summary(found);
    } catch (error) {
      if (!signal.aborted) this.#mistakes.show(error);
    }
  }

  /** One at a time. A press meanwhile counts if the form has changed since it was read. */
  async #submit(solve) {
    let editsSent = Infinity;
    this.#isSubmitting = true;
    byId("solve").setAttribute("aria-busy", "true");
    try {
      const request = await this.#read();
      editsSent = this.#edits;
      await solve(request, new FormData(this.#element).getAll("also"));
      this.#mistakes.clear();
    } catch (error) {
      this.#checking.abort();
      this.#mistakes.show(error).focus();
    } finally {
      this.#isSubmitting = false;
      byId("solve").removeAttribute("aria-busy");
    }
    if (this.#editsAtPress > editsSent) await this.#submit(solve);
  }
}

const isOfRows = ({ id }) => id === "loss" || id === "log_likelihood";

/** A flat list is one point, or in one dimension a point for each number. */
function startText({ start, parameters }) {
  const points = [start ?? []].flat();
  const isOnePoint = parameters.length > 1 && !Array.isArray(points[0]);
  return (isOnePoint ? [points] : points).map((point) => [point].flat().join(", ")).join("\n");
}

function summary({ parameters, rows, beta, noisy }) {
  const sizes = [counted(parameters.length, "parameter"), rows ? counted(rows, "row") : "no data"];
  return [...sizes, `β = ${number(beta, 6)}`, noisy ? "noisy gradient" : "exact gradient"].join(" · ");
}
