// A field that holds a file: an upload, or whatever an example or an earlier job gave in its place.

import { call, Refusal } from "../api.js";
import { byId, code, fill, html } from "../dom.js";
import { count } from "../format.js";

const MOST_COLUMNS = 60;
const size = (bytes) => (bytes < 1e3 ? `${bytes} bytes` : `${count(bytes / 1e3)} kB`);

export class FileField {
  #name;
  #changed;
  #held = Promise.resolve();
  #columns = null;

  constructor(name, changed) {
    [this.#name, this.#changed] = [name, changed];
    byId(name).addEventListener("change", ({ target }) => {
      if (target.files.length) this.upload(target.files[0]);
      target.value = "";
    });
  }

  /** What to send for it, once its upload has ended. A failed upload refuses until it is replaced or removed. */
  value() {
    return this.#held;
  }

  upload(file) {
    const sent = call(`/v1/uploads?name=${encodeURIComponent(file.name)}`, { body: file });
    const held = sent.then(
      (upload) => {
        if (this.#held === held) this.#show(`${file.name}, ${size(upload.bytes)}`, upload.columns);
        return { upload: upload.id };
      },
      (error) => {
        if (this.#held === held) this.#show(`${file.name} was not uploaded`);
        throw new Refusal(error.message, this.#name);
      },
    );
    held.catch(() => {}); // it is shown when the form is next read
    this.#held = held;
    this.#show(`Uploading ${file.name}…`);
    this.#changed();
  }

  set(value) {
    const held = (this.#held = Promise.resolve(value ?? undefined));
    if (!value) return fill(byId(`${this.#name}-chosen`));
    if (typeof value.content === "string") return this.#show(value.name ?? "Inline file");
    if (typeof value.upload !== "string") return this.#show("Inline table", Object.keys(value));
    this.#show("Uploaded file");
    const named = ({ name, bytes, columns }) =>
      this.#held === held && this.#show(`${name}, ${size(bytes)}`, columns ?? this.#columns);
    call(`/v1/uploads/${encodeURIComponent(value.upload)}`).then(named, () => {});
  }

  /** Mark the columns that the formulas use. For an earlier job's file they may be all that is known. */
  markUsed(used) {
    const list = byId(`${this.#name}-chosen`).querySelector("ul");
    this.#columns = [...new Set([...(this.#columns ?? []), ...used])];
    const item = (name) => html("li", used.includes(name) ? { class: "used", title: "Used" } : {}, code(name));
    const more = this.#columns.length - MOST_COLUMNS;
    if (list) fill(list, this.#columns.slice(0, MOST_COLUMNS).map(item), more > 0 && html("li", {}, `${more} more`));
  }

  #show(title, columns = null) {
    const click = () => {
      this.set(undefined);
      byId(this.#name).focus();
      this.#changed();
    };
    const remove = html("button", { type: "button", class: "quiet", "aria-label": `Remove the ${this.#name}`, click });
    const list = html("ul", { "aria-label": "Columns" });
    fill(byId(`${this.#name}-chosen`), html("span", {}, title), fill(remove, "Remove"), list);
    this.#columns = columns;
    this.markUsed([]);
  }
}
