// The fields of a problem or of a task's options, read and written together.

import { Refusal } from "../api.js";
import { isDirection, refusal } from "../remedies.js";
import { Choice, Flag, Typed } from "./field.js";
import { FileField } from "./files.js";

const CLASSES = { flag: Flag, choice: Choice, file: FileField };

export class Fields {
  #fields;

  /** Each control's id is its key after the `prefix`. */
  constructor(specs, prefix = "") {
    this.#fields = new Map(specs.map((spec) => [spec.name, new (CLASSES[spec.kind] ?? Typed)(spec, prefix + spec.name)]));
  }

  get(name) {
    return this.#fields.get(name);
  }

  get all() {
    return [...this.#fields.values()];
  }

  /** The values of the fields in sight, and all their mistakes. Files come first, as the rest may change meanwhile. */
  async read() {
    const [values, mistakes] = [{}, []];
    const isFile = ({ spec }) => spec.kind === "file";
    for (const field of [...this.all.filter(isFile), ...this.all.filter((each) => !isFile(each))]) {
      try {
        const value = field.element.closest("[hidden]") ? undefined : field.value();
        values[field.spec.name] = isFile(field) ? await value : value;
      } catch (error) {
        mistakes.push(new Refusal({ error: error.message, field: field.spec.name }));
      }
    }
    return { values, mistakes };
  }

  write(values) {
    for (const field of this.all) field.set(values?.[field.spec.name]);
  }

  /** Apply a remedy's options. Returns false if one is the user's to choose, whose field then has the focus. */
  change(options) {
    const entries = Object.entries(options);
    for (const [name, value] of entries) if (!isDirection(value)) this.get(name).set(value);
    const [open] = entries.find(([, value]) => isDirection(value)) ?? [];
    this.get(open)?.reveal();
    return !open;
  }

  get state() {
    return Object.fromEntries(this.all.map((field) => [field.spec.name, field.state]));
  }

  set state(states) {
    for (const field of this.all) if (field.spec.name in states) field.state = states[field.spec.name];
  }

  /** Whether a refusal names a field that is in sight. */
  owns({ field }) {
    return this.#fields.has(field) && !this.get(field).element.closest("[hidden]");
  }

  /** Put these mistakes at their fields, in place of the earlier ones. Returns the fields at fault. */
  complain(mistakes, means) {
    return this.all.filter((field) => {
      const mistake = mistakes.find((each) => each.field === field.spec.name && this.owns(each));
      field.complain(mistake && refusal(mistake, means, "mistake"));
      return mistake;
    });
  }
}
