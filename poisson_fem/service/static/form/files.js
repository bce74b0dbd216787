// A field that holds a file: an upload, or whatever an example or an earlier job gave in its place.

import { call, Refusal } from "../api.js";
import { byId, code, fill, html } from "../dom.js";
import { count } from "../format.js";

const MOST_COLUMNS = 60;
const size = (bytes) => (bytes < 1e3 ? `${bytes} bytes` : `${count(bytes / 1e3)} kB`);

export class FileField {
  #name;
  #changed;
  #box;
  #held = () => undefined;
  #replaced = new AbortController();
  #columns = null;

  /** Text in `box` stands for a file. The field holds one thing, so whatever else it is given empties the box. */
  constructor(name, changed, box = null) {
    [this.#name, this.#changed, this.#box] = [name, changed, box];
    byId(name).addEventListener("change", ({ target }) => {
      if (target.files.length) this.#choose(target.files[0]);
      target.value = "";
    });
    box?.addEventListener("input", () => {
      if (box.value.trim()) this.#holdFile(new File([box.value], "pasted.csv"), "Pasted table");
      else this.set(undefined);
      changed();
    });
  }

  /** What to send for what is shown, once its upload has ended. A failed upload refuses. */
  async value() {
    const { signal } = this.#replaced;
    try {
      const value = await this.#held();
      if (!signal.aborted) return value;
    } catch (error) {
      if (!signal.aborted) throw error;
    }
    return this.value();
  }

  set(value, title = "Inline table") {
    const signal = this.#hold(() => value ?? undefined);
    this.#emptyBox();
    if (!value) return fill(byId(`${this.#name}-chosen`));
    if (typeof value.content === "string") return this.#show(value.name ?? "Inline file");
    if (typeof value.upload !== "string") return this.#show(title, Object.keys(value));
    this.#show("Uploaded file");
    const named = ({ name, bytes, columns }) => signal.aborted || this.#show(`${name}, ${size(bytes)}`, columns ?? this.#columns);
    call(`/v1/uploads/${encodeURIComponent(value.upload)}`, { signal }).then(named, () => {});
  }

  #hold(held) {
    this.#replaced.abort();
    [this.#held, this.#replaced] = [held, new AbortController()];
    return this.#replaced.signal;
  }

  #emptyBox() {
    if (this.#box) this.#box.value = "";
  }

  #choose(file) {
    this.#emptyBox();
    this.#holdFile(file, `Uploading ${file.name}…`);
    this.#changed();
  }

  /** The upload waits until the form is read, so that not every key sends one. */
  #holdFile(file, title) {
    let sent = null;
    const upload = async () => {
      try {
        const { id, bytes, columns } = await call(`/v1/uploads?name=${encodeURIComponent(file.name)}`, { body: file, signal });
        if (!signal.aborted) this.#show(`${file.name}, ${size(bytes)}`, columns);
        return { upload: id };
      } catch (error) {
        if (!error.status) sent = null; // the server was not reached, so the next reading tries again
        if (!signal.aborted) this.#show(`${file.name} was not uploaded`);
        throw new Refusal(error.message, this.#name);
      }
    };
    const signal = this.#hold(() => (sent ??= upload()));
    this.#show(title);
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
