// One labelled control, which holds one key of a request. Its spec is {name, label, kind}, and what that kind needs.

import { fill, html } from "../dom.js";
import { readNumber, readNumbers } from "./numbers.js";

const linesOf = (text) => text.split("\n").map((line) => line.trim()).filter(Boolean);
const oneLine = (text) => String(text).replaceAll("\n", " ");

// For each kind of typed text: its element, its value, and the text of a value.
const KINDS = {
  text: ["input", (text) => text, (value) => [value].flat().join(", ")],
  formula: ["textarea", (text) => text, String],
  lines: ["textarea", linesOf, (value) => [value].flat().map(oneLine).join("\n")],
  number: ["input", readNumber, String],
  numbers: ["input", readNumbers, (value) => value.join(" ")],
  points: ["textarea", (text) => linesOf(text).map((line) => readNumbers(line, {})), (value) => value.map((point) => point.join(" ")).join("\n")],
};

export class Field {
  #mistake;

  constructor(spec, id, control) {
    const { label, note, help, kind } = spec;
    [this.spec, this.control] = [spec, control];
    this.#mistake = html("div", { id: `${id}-mistake`, "aria-live": "polite", class: "mistakes" });
    control.id = id;
    control.setAttribute("aria-describedby", this.#mistake.id);
    const caption = html("label", { for: id, title: help }, label, note && [" ", html("small", {}, note)]);
    this.element = html("div", { class: `field of-${kind}` }, caption, control, this.#mistake);
  }

  /** Show a mistake, or with none take it away. */
  complain(mistake = null) {
    fill(this.#mistake, mistake);
    this.control.ariaInvalid = mistake && "true";
    if (mistake) this.#unfold();
  }

  reveal() {
    this.#unfold();
    this.control.focus();
    this.control.scrollIntoView({ block: "center" });
  }

  #unfold() {
    this.control.closest("details")?.setAttribute("open", "");
  }

  /** Its label as a sentence quotes it, and unless it is `bare`, with this value. */
  quoted(value, bare) {
    return `“${this.spec.label}”${bare ? "" : ` ${this.said(value)}`}`;
  }

  said(value) {
    return value == null ? "left empty" : `= ${[value].flat().join(", ")}`;
  }

  /** What the user sees, which need not be valid. A draft keeps it. */
  get state() {
    return this.control.value;
  }

  set state(text) {
    this.control.value = text;
  }
}

export class Typed extends Field {
  constructor(spec, id) {
    const { kind, placeholder, rows = 1 } = spec;
    const look = kind === "number" ? { inputmode: spec.rule.whole ? "numeric" : null } : { class: "code", rows };
    super(spec, id, html(KINDS[kind][0], { placeholder, ...look }));
  }

  /** Undefined if it is empty. A mistake is thrown. */
  value() {
    if (this.state.trim()) return KINDS[this.spec.kind][1](this.state, this.spec.rule);
    if (this.spec.isRequired) throw new Error("This needs a value.");
  }

  set(value) {
    this.state = value == null ? "" : KINDS[this.spec.kind][2](value);
  }
}

export class Flag extends Field {
  constructor(spec, id) {
    super(spec, id, html("input", { type: "checkbox" }));
    this.set();
  }

  get state() {
    return this.control.checked;
  }

  set state(isChecked) {
    this.control.checked = isChecked;
  }

  value() {
    return this.state === Boolean(this.spec.usual) ? undefined : this.state;
  }

  set(value) {
    this.state = Boolean(value ?? this.spec.usual);
  }

  said(value) {
    return value ? "on" : "off";
  }
}

/** Its `choices` are pairs of a value and its name. Any other value, such as a job's matrix, becomes one more. */
export class Choice extends Field {
  constructor(spec, id) {
    super(spec, id, html("select", {}, spec.choices.map(([value, name]) => html("option", { value: JSON.stringify(value) }, name))));
    this.set();
  }

  get state() {
    return this.control.value;
  }

  set state(text) {
    if (![...this.control.options].some(({ value }) => value === text)) {
      this.control.append(html("option", { value: text }, text.startsWith('"') ? JSON.parse(text) : "as given"));
    }
    this.control.value = text;
  }

  value() {
    return this.state === JSON.stringify(this.spec.usual ?? null) ? undefined : JSON.parse(this.state);
  }

  set(value) {
    this.state = JSON.stringify(value ?? this.spec.usual ?? null);
  }

  said(value) {
    return `= ${this.spec.choices.find(([each]) => each === value)?.[1] ?? value}`;
  }
}
