// A field that holds a file: an upload, pasted text, or whatever an example or an earlier job gave in its place.

import { call } from "../api.js";
import { button, code, fill, html } from "../dom.js";
import { Field } from "./field.js";

const MOST_COLUMNS = 60;
const PASTED = "pasted.csv";
const size = (bytes) => (bytes < 1e3 ? `${bytes} bytes` : `${Math.round(bytes / 1e3).toLocaleString("en")} kB`);

/** What is held, as {title, value, columns, pasted}. A `file` gets its value from an upload when that is first wanted. */
function upload(held) {
  const { file } = held;
  held.sent ??= call(`v1/uploads?name=${encodeURIComponent(file.name)}`, { body: file }).then(
    ({ id, bytes, columns }) => Object.assign(held, { value: { upload: id }, title: `${file.name}, ${size(bytes)}`, columns }),
    (error) => {
      held.title = `${file.name} was not uploaded`;
      throw error;
    },
  );
  return held.sent;
}

export class FileField extends Field {
  #chosen;
  #box = html("textarea", { class: "code", rows: 4, "aria-label": "Pasted table, with a header row" });
  #held = null;
  #used = [];
  #replaced = () => {};

  /** The field holds one thing, so whatever else it is given empties the box for pasting. */
  constructor(spec, id) {
    super(spec, id, html("input", { type: "file" }));
    this.#chosen = html("div", { id: `${id}-chosen`, class: "chosen", "aria-live": "polite" });
    this.#box.id = `${id}-pasted`;
    this.control.after(this.#chosen, spec.pastes ? html("details", {}, html("summary", {}, "Or paste a table"), this.#box) : "");
    this.control.addEventListener("input", () => {
      const [file] = this.control.files;
      if (file) this.state = { file, title: `Uploading ${file.name}…` };
      this.control.value = "";
      this.value().catch(() => {}); // whoever reads the field is told
    });
    this.#box.addEventListener("input", () => {
      this.state = this.#box.value.trim() ? { pasted: this.#box.value, title: "Pasted table" } : null;
    });
  }

  get state() {
    return this.#held;
  }

  /** From storage, a file that was still being sent has lost its content. */
  set state(held) {
    if (held && !(held.file instanceof File)) {
      Object.assign(held, { sent: null, file: held.pasted && new File([held.pasted], PASTED) });
    }
    [this.#held, this.#used] = [held?.value || held?.file ? held : null, []];
    if (this.#box.value !== (held?.pasted ?? "")) this.#box.value = held?.pasted ?? "";
    this.#replaced();
    this.#show();
  }

  /** What to send for what is shown, once its upload has ended. It does not wait for one that is replaced. */
  async value() {
    const held = this.#held;
    if (held && !held.value) {
      const earlier = this.#replaced;
      const replaced = new Promise((resolve) => (this.#replaced = () => resolve(earlier())));
      await Promise.race([upload(held), replaced]).finally(() => this.#show());
      this.element.dispatchEvent(new Event("uploaded", { bubbles: true }));
      return this.value();
    }
    if (!held && this.spec.isRequired) throw new Error("This needs a file.");
    return held ? (this.spec.isList ? [held.value].flat() : held.value) : undefined;
  }

  set(value, title = "Inline table") {
    const isColumns = value && typeof value.upload !== "string" && typeof value.content !== "string" && this.spec.pastes;
    const held = value && (isColumns ? { value, title, columns: Object.keys(value) } : { value, title: value.name ?? "An earlier file" });
    this.state = held;
    if (typeof value?.upload !== "string") return;
    const named = ({ name, bytes }) => {
      held.title = `${name}, ${size(bytes)}`;
      this.#show();
    };
    call(`v1/uploads/${encodeURIComponent(value.upload)}`).then(named, () => {});
  }

  /** Mark the columns that the formulas use. For an earlier job's file they may be all that is known. */
  markUsed(used) {
    this.#used = used;
    this.#show();
  }

  #show() {
    if (!this.#held) return fill(this.#chosen);
    const remove = () => {
      this.state = null;
      this.control.focus();
      this.element.dispatchEvent(new Event("input", { bubbles: true }));
    };
    // A regression reads a column of groups as one column for each label.
    const isUsed = (name) => this.#used.some((each) => each === name || each.startsWith(`${name}[`) || each.startsWith(`${name} ==`));
    const columns = this.#held.columns ?? this.#used;
    const item = (name) => html("li", isUsed(name) ? { class: "used", title: "Used" } : {}, code(name));
    const more = columns.length - MOST_COLUMNS;
    fill(
      this.#chosen,
      html("span", {}, this.#held.title),
      button("Remove", remove, { class: "quiet", "aria-label": `Remove the ${this.spec.name}` }),
      html("ul", { "aria-label": "Columns" }, columns.slice(0, MOST_COLUMNS).map(item), more > 0 && html("li", {}, `${more} more`)),
    );
  }
}
