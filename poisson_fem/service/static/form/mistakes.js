// The server's refusal, under the field that it names. One that names none goes under the button.

import { byId, fill, html, wordForWord } from "../dom.js";

export class Mistakes {
  #places = new Map();

  constructor(form) {
    for (const field of form.querySelectorAll(".field")) {
      const control = field.querySelector("input, textarea, select, button");
      const place = html("p", { id: `${control.id}-mistake`, class: "mistake", "aria-live": "polite" });
      field.append(place);
      const described = [control.getAttribute("aria-describedby"), place.id];
      control.setAttribute("aria-describedby", described.join(" ").trim());
      this.#places.set(control.id, place);
    }
  }

  clear() {
    for (const [id, place] of this.#places) {
      fill(place);
      byId(id).removeAttribute("aria-invalid");
    }
  }

  isField(name) {
    return this.#places.has(name) && !byId(name).closest("[hidden]");
  }

  /** Returns the control at fault. */
  show({ message, field }) {
    this.clear();
    const control = byId(this.isField(field) ? field : "solve");
    fill(this.#places.get(control.id), wordForWord(message));
    if (this.isField(field)) control.setAttribute("aria-invalid", "true");
    control.closest("details")?.setAttribute("open", "");
    return control;
  }
}
