// The slider of η, on a logarithmic track that is coloured by how far the density can be trusted.

import { fill, html } from "../dom.js";
import { roundedDown } from "../fields/numbers.js";

const PLACES = 200;

/** Round values between the ends: 1, 2 and 5 in each decade, or fewer if they would be more than `most`. */
function ticksOf(low, high, most) {
  const [first, decades] = [Math.floor(Math.log10(low)), Math.log10(high / low)];
  const [factors, stride] = [3 * decades <= most ? [1, 2, 5] : [1], Math.ceil(decades / most)];
  const powers = Array.from({ length: Math.ceil(decades) + 2 }, (_, k) => first + k).filter((power) => power % stride === 0);
  return powers.flatMap((power) => factors.map((factor) => Number(`${factor}e${power}`))).filter((value) => low <= value && value <= high);
}

export class Slider {
  #input = html("input", { id: "slider", type: "range", min: 0, max: PLACES, "aria-label": "Step size slider", "aria-describedby": "verdict" });
  #ticks = html("div", { class: "ticks", "aria-hidden": "true" });
  #low;
  #high;

  /** The track spans the trusted steps' last decades, and ends just short of the stability limit if that is near. */
  constructor(anchor, limit, moved) {
    this.#high = limit && limit < 1e3 * anchor ? 0.999 * limit : 30 * anchor;
    this.#low = Math.min(anchor / 10, this.#high / 100);
    const zones = html("div", { class: "zones", "aria-hidden": "true" }, ["trusted", "not trusted", "unstable"].map((name) => html("span", {}, name)));
    this.element = html("div", { class: `track ${this.#high === 0.999 * limit ? "" : "unlimited"}` }, zones, this.#input, this.#ticks);
    this.#input.addEventListener("input", () => moved(roundedDown(this.#low * (this.#high / this.#low) ** (this.#input.value / PLACES), 3)));
    new ResizeObserver(() => this.#drawTicks()).observe(this.element);
  }

  #share(eta) {
    return Math.min(Math.max(Math.log(eta / this.#low) / Math.log(this.#high / this.#low), 0), 1);
  }

  #drawTicks() {
    const tick = (value) => {
      const element = html("span", {}, value < 1e-3 || value >= 1e5 ? value.toExponential() : String(value));
      element.style.left = `${100 * this.#share(value)}%`;
      return element;
    };
    fill(this.#ticks, ticksOf(this.#low, this.#high, Math.max(this.#ticks.clientWidth / 50, 2)).map(tick));
  }

  show(eta, trusted) {
    this.element.style.setProperty("--trusted", `${trusted ? 100 * this.#share(trusted) : 0}%`);
    // While it is being moved it keeps its own place: rounding would hold it back.
    if (document.activeElement !== this.#input) this.#input.value = PLACES * this.#share(eta);
    this.#input.ariaValueText = `η = ${eta}, ${eta <= trusted ? "trusted" : "not trusted"}`;
  }
}
