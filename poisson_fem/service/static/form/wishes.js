// What to find out about the problem: the tasks that are ticked, and the options that the form has for them.

import { byId, fill, html } from "../dom.js";
import { Fields } from "../fields/fields.js";
import { requestOf, tasks, usualTasks } from "../tasks.js";

export class Wishes {
  #boxes = new Map();

  constructor() {
    const tolerance = tasks.get("advise").specs.find(({ name }) => name === "sd_tolerance");
    this.fields = new Fields([tolerance, ...tasks.get("solve").specs], "option-");
    const [first, ...rest] = this.fields.all.map(({ element }) => element);
    const box = ({ name, title, help }) => {
      this.#boxes.set(name, html("input", { type: "checkbox", name: "task", value: name }));
      return html("label", { title: help }, this.#boxes.get(name), title);
    };
    fill(byId("tasks"), usualTasks().map(box));
    fill(byId("tolerance-fields"), first);
    fill(byId("solver-fields"), rest);
    byId("tasks").addEventListener("input", () => this.#arrange());
  }

  get ticked() {
    return [...this.#boxes.values()].filter((box) => box.checked && !box.disabled).map((box) => box.value);
  }

  set ticked(names) {
    for (const [name, box] of this.#boxes) box.checked = names.includes(name);
    this.#arrange();
  }

  offers(task) {
    return this.#boxes.has(task);
  }

  /** Reshuffled batches and SGHMC have no μ_k. */
  allow(expands) {
    for (const [name, box] of this.#boxes) box.disabled = !expands && Boolean(tasks.get(name).expands);
    byId("no-series").hidden = expands;
    this.#arrange();
  }

  get state() {
    return { ticked: [...this.#boxes.keys()].filter((name) => this.#boxes.get(name).checked), fields: this.fields.state };
  }

  set state({ ticked, fields }) {
    [this.fields.state, this.ticked] = [fields, ticked];
  }

  /** The ticked tasks' requests, from the `values` of the fields. */
  requests({ sd_tolerance, ...solver }) {
    const shared = { order: solver.order, observe: solver.observe };
    const options = { advise: { sd_tolerance }, compare: { sd_tolerance }, solve: solver, sample: shared, study: shared };
    return this.ticked.map((task) => requestOf(task, options[task]));
  }

  #arrange() {
    const { ticked } = this;
    byId("tolerance-fields").hidden = !ticked.includes("advise") && !ticked.includes("compare");
    byId("solver").hidden = !ticked.includes("solve");
  }
}
