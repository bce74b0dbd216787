// The slider of η, on a logarithmic track that is coloured by how far the density can be trusted.

import { byId, fill, html } from "../dom.js";
import { number } from "../format.js";
import { scale, ticksOf } from "../plots/scales.js";

/** Down to three digits, so that it stays on its side of a limit. */
export function roundedDown(value, digits = 3) {
  const power = Math.floor(Math.log10(value)) - digits + 1;
  return Number(`${Math.floor(value / 10 ** power)}e${power}`);
}

export class Slider {
  #input = byId("slider");
  #track = byId("track");
  #place;

  /** The track spans the trusted steps' last decades, and ends just short of the stability limit. */
  constructor({ trusted_eta: trusted, stability_limit: limit }, natural, moved) {
    const anchor = trusted ?? natural;
    const high = Math.min(0.999 * (limit ?? Infinity), 1e4 * anchor, limit ? Infinity : 30 * anchor);
    const axis = { range: [Math.min(anchor / 10, high / 100), high], log: true };
    this.#place = scale(axis, 0, 1);
    this.#track.hidden = false;
    this.#track.classList.toggle("unlimited", high !== 0.999 * limit);
    const tick = ({ value, text }) => {
      const element = html("span", {}, text);
      element.style.left = `${100 * this.#place(value)}%`;
      return element;
    };
    fill(byId("ticks"), ticksOf(axis, this.#track.clientWidth / 55).map(tick));
    this.#input.addEventListener("input", () => moved(roundedDown(this.#place.inverse(this.#input.value / this.#input.max))));
    this.markTrusted(trusted);
  }

  markTrusted(eta) {
    this.#track.style.setProperty("--trusted", `${eta ? 100 * Math.min(Math.max(this.#place(eta), 0), 1) : 0}%`);
  }

  show(eta, isTrusted) {
    // While it is being moved it keeps its own place: rounding would hold it back.
    if (document.activeElement !== this.#input) this.#input.value = this.#input.max * this.#place(eta);
    this.#input.setAttribute("aria-valuetext", `η = ${number(eta)}, ${isTrusted ? "trusted" : "not trusted"}`);
  }
}
