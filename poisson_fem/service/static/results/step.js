// The chain's law at one step size. Every η is evaluated from the saved solution, with no further solve.

import { call, jobPath } from "../api.js";
import { fill, fromTemplate, hint, html, unbroken } from "../dom.js";
import { readNumber, roundedDown } from "../fields/numbers.js";
import { linked, relink } from "../links.js";
import { refusal } from "../remedies.js";
import { download, downloadOf } from "./downloads.js";
import { figures, narrow, report } from "./report.js";
import { Slider } from "./slider.js";

/** Has one question under way at a time, and always asks the last. The call ends when that is answered. */
function oneAtATime(ask) {
  let [asking, isDue] = [null, false];
  async function run() {
    while (isDue) {
      isDue = false;
      await ask();
    }
    asking = null;
  }
  return () => {
    isDue = true;
    return (asking ??= run());
  };
}

export class Step {
  element = fromTemplate("step-section").firstElementChild;
  #part = (id) => this.element.querySelector(`#${id}`);
  #eta = this.#part("step-eta");
  #terms = this.#part("terms");
  #signal;
  #means;
  #newest = null;
  #solve = null; // the newest, once its slider stands
  #chains = null;
  #slider;
  #answer = null;
  #isChosen = false;
  #asking;
  // Numbers are quick and pictures are not, so neither waits for the other.
  #askNumbers = oneAtATime(() => this.#showNumbers());
  #askPicture = oneAtATime(() => this.#showPicture());

  /** `means()` are the solve's, for remedies. */
  constructor(signal, means, runChains) {
    [this.#signal, this.#means] = [signal, means];
    for (const control of [this.#eta, this.#terms]) control.addEventListener("change", () => this.#choose(this.#eta.value));
    this.#part("back").addEventListener("click", () => this.#choose(this.#chains.eta));
    this.#part("run-here").addEventListener("click", async () => {
      await this.#asking;
      if (this.#answer) runChains(this.#answer.density.eta);
    });
    narrow.addEventListener("change", () => this.#ask(), { signal });
  }

  /** The job of a solve on a mesh with its result, or null. */
  async setSolve(job, result) {
    [this.#solve, this.#answer, this.element.hidden] = [null, null, true];
    this.#newest = job;
    if (!job) return;
    try {
      const { order, trusted_eta: trusted, stability_limit: limit } = await call(jobPath(job.id, "/evaluate"), { body: {}, signal: this.#signal });
      if (job !== this.#newest) return;
      const [natural, { eta, terms }] = [limit ? limit / 10 : 0.1 / (result.spectral_gap ?? 1), linked()];
      fill(this.#terms, result.norms.map((_, k) => html("option", {}, String(k))));
      this.#terms.value = terms;
      this.#terms.value ||= order;
      this.#isChosen ||= Boolean(eta ?? result.density);
      this.#eta.value = eta ?? result.density?.eta ?? this.#chains?.eta ?? roundedDown(trusted ? 0.8 * trusted : natural, 2);
      this.#slider = new Slider(trusted ?? natural, limit, (value) => this.#choose(value));
      this.#slider.show(Number(this.#eta.value), trusted);
      fill(this.#part("track"), this.#slider.element);
      fill(this.#part("verdict"), hint("Evaluating…"));
      for (const id of ["step-picture", "moments"]) fill(this.#part(id));
      this.#offerDownloads((this.#solve = job));
      this.#ask();
    } catch (error) {
      this.#refuse(error);
    }
    this.element.hidden = false;
  }

  /** Chains as {id, eta}, or null. Until the user chooses a step, theirs is shown. */
  setChains(chains) {
    this.#chains = chains;
    if (chains && !this.#isChosen) this.#eta.value = chains.eta;
    this.#ask();
  }

  /** What is downloaded is what is shown. */
  #offerDownloads(job) {
    const failed = (error) => this.#refuse(error);
    const numbers = async () => {
      await this.#asking;
      if (!this.#answer) throw new Error("There is nothing to download at this step. Choose another.");
      return new Blob([JSON.stringify({ ...this.#answer, view: undefined })]);
    };
    const fields = downloadOf(job, "vtu", failed, () => ({ ...this.#question(), chains: null }));
    fill(this.element.querySelector(".downloads"), download("JSON", `law-${job.id.slice(0, 8)}.json`, numbers, failed), fields);
  }

  #choose(eta) {
    [this.#eta.value, this.#isChosen] = [eta, true];
    relink({ eta, terms: this.#terms.value }, this.#signal);
    this.#ask();
  }

  #ask() {
    if (!this.#solve) return;
    this.#part("step-picture").ariaBusy = "true";
    this.#asking = this.#askNumbers();
    this.#askPicture();
  }

  /** Chains say nothing of any step but their own. */
  #question() {
    const eta = readNumber(this.#eta.value || "0", { above: 0 });
    return { eta, order: this.#terms.value, chains: eta === this.#chains?.eta ? this.#chains.id : null };
  }

  async #get(more) {
    return call(jobPath(this.#solve.id, "/step", { ...this.#question(), ...more }), { signal: this.#signal });
  }

  async #showNumbers() {
    try {
      const { view, density, chains, trusted_eta: trusted } = (this.#answer = await this.#get());
      fill(this.#part("verdict"), html("p", { class: density.in_range ? "trusted" : "warning" }, unbroken(view.lead)));
      fill(this.#part("moments"), report({ ...view, lead: "" }));
      this.#slider.show(density.eta, trusted);
      this.element.classList.toggle("with-chains", Boolean(chains));
    } catch (error) {
      this.#answer = null;
      this.#refuse(error);
      fill(this.#part("moments"));
    }
    this.#part("back").hidden = !this.#chains || Boolean(this.#answer?.chains);
    fill(this.#part("back"), `Back to the chains at η = ${this.#chains?.eta}`);
  }

  /** Its refusal is that of the numbers too. The old picture stays until the new one can be shown. */
  async #showPicture() {
    const [frame, asked] = [this.#part("step-picture"), this.#eta.value];
    const drawn = await this.#get({ picture: narrow.matches ? "narrow" : "wide" }).catch(() => null);
    const next = html("div", {}, drawn && figures(drawn));
    await next.querySelector("img")?.decode().catch(() => {});
    fill(frame, next).ariaBusy = asked === this.#eta.value ? null : "true";
  }

  #refuse(error) {
    if (!this.#signal.aborted) fill(this.#part("verdict"), refusal(error, this.#means()));
  }
}
