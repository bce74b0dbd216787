// The chain's law at one step size. Every η is evaluated from the saved solution, with no further solve.

import { byId, code, fill, hint, html, save, table, wordForWord } from "../dom.js";
import { count, measured, number, seriesName, typedNumber } from "../format.js";
import { Densities } from "./densities.js";
import { roundedDown, Slider } from "./slider.js";

function verdict({ density, order, trusted_eta: trusted, stability_limit: limit }) {
  const [name, distance] = [seriesName(order), number(density.truncation_error, 2)];
  const reach = trusted ? `up to η = ${number(roundedDown(trusted))}` : "at no step";
  const unstable = limit ? ` The chain is unstable past η = ${number(limit, 3)}.` : "";
  if (density.in_range) {
    const text = `${name} is within ${distance} of the chain's law in total variation. It is trusted ${reach}.`;
    return [html("strong", {}, "Trusted. "), text, unstable];
  }
  const error = density.truncation_error < 1 ? `may be off by ${distance} in total variation` : "may be wholly wrong";
  const negative = density.negative_mass > 1e-6 ? `, and has negative mass ${number(density.negative_mass, 2)}` : "";
  const text = `${name} ${error}${negative}. It is trusted ${reach}. The means below carry their own errors.`;
  return [html("strong", {}, "Not trusted as a density. "), text, unstable];
}

export class Step {
  #parts = Object.fromEntries(["eta", "terms", "verdict", "moments", "back"].map((id) => [id, byId(id)]));
  #densities = new Densities(byId("densities"));
  #downloads = byId("chain-downloads");
  #saveLaw = byId("save-law");
  #wanted;
  #changed;
  #solution = null;
  #chains = null;
  #answer = null;
  #isAsking = false;
  #asking;

  /** `wanted` is {eta, terms} as a link gave them. `changed` is told of the user's choices. */
  constructor(wanted, changed) {
    [this.#wanted, this.#changed] = [wanted, changed];
    const { eta, terms, back } = this.#parts;
    eta.value = wanted.eta ?? "";
    eta.addEventListener("change", () => this.#choose(eta.value));
    terms.addEventListener("change", () => this.#choose(eta.value));
    back.addEventListener("click", () => {
      this.#choose(this.#chains.eta);
      eta.focus();
    });
    this.#saveLaw.addEventListener("click", async () => {
      await this.#asking;
      if (this.#answer) save(new Blob([JSON.stringify(this.#answer)]), `law-at-${this.#answer.density.eta}.json`);
    });
  }

  get eta() {
    return typedNumber(this.#parts.eta.value);
  }

  /** Give it a solution's sampler and result, and the promises of its marginals and plane. */
  async setSolution(sampler, result, marginals, plane) {
    const { order, trusted_eta: trusted, stability_limit: limit } = sampler.view;
    const natural = limit ? limit / 10 : 0.1 / (result.spectral_gap ?? 1);
    const { eta, terms } = this.#parts;
    fill(terms, result.norms.map((_, k) => html("option", {}, String(k))));
    terms.value = this.#wanted.terms;
    terms.value ||= order;
    terms.parentElement.hidden = false;
    eta.value ||= result.density?.eta ?? roundedDown(trusted ? 0.8 * trusted : natural, 2);
    const slider = new Slider(sampler.view, natural, (value) => this.#choose(value));
    this.#solution = { sampler, result, slider };
    this.#asking = this.#ask();
    await this.#densities.load(marginals, plane);
    this.#show();
  }

  /** Chains that come from a link bring their step with them. */
  expectChains(eta) {
    this.#parts.eta.value ||= eta;
  }

  setChains(result) {
    this.#chains = result;
    this.#show();
  }

  #choose(eta) {
    this.#parts.eta.value = eta;
    this.#changed({ eta: this.eta, terms: this.#parts.terms.value || null });
    if (!this.#solution) this.#show();
    else if (!this.#isAsking) this.#asking = this.#ask();
  }

  /** One question is under way at a time, and the last choice is always asked. */
  async #ask() {
    const question = () => ({ eta: this.eta ?? "", order: Number(this.#parts.terms.value) });
    const [asked, line] = [question(), this.#parts.verdict];
    this.#isAsking = true;
    try {
      const answer = (this.#answer = await this.#solution.sampler.evaluate(asked));
      line.className = answer.density.in_range ? "trusted" : "warning";
      fill(line, verdict(answer));
      this.#solution.slider.markTrusted(answer.trusted_eta);
    } catch (error) {
      this.#answer = null;
      line.className = "refusal";
      fill(line, wordForWord(error.message));
    }
    this.#isAsking = false;
    this.#show();
    if (JSON.stringify(question()) !== JSON.stringify(asked)) await this.#ask();
    else if (asked.eta > 0) this.#solution.slider.show(asked.eta, this.#answer?.density.in_range);
  }

  #show() {
    const { density, order } = this.#answer ?? {};
    const eta = density?.eta ?? this.eta;
    // Chains say nothing of any step but their own.
    const chains = this.#chains?.eta === eta ? this.#chains : null;
    const { parameters = [] } = this.#solution?.result ?? this.#chains ?? {};
    const chainsLabel = chains?.mixed ? "chains" : "chains, not mixed";
    this.#densities.show(parameters, chains?.histograms, { eta, order, isTrusted: density?.in_range, chainsLabel });
    fill(this.#parts.moments, (density || chains) && this.#moments(eta, chains, chainsLabel));
    // What is downloaded is what is shown: the chains at their own step, and else the series alone.
    this.#downloads.hidden = !chains;
    this.#saveLaw.hidden = Boolean(chains) || !density;
    this.#parts.back.hidden = !this.#chains || Boolean(chains);
    this.#parts.back.textContent = `Back to the chains at η = ${number(this.#chains?.eta)}`;
  }

  #moments(eta, chains, chainsLabel) {
    const { density, order } = this.#answer ?? {};
    const { coefficients, coefficient_errors: errors } = this.#solution?.result ?? {};
    const series = (formula) => {
      const [mean, error, unbiased] = [density.mean[formula], density.mean_errors[formula], coefficients[formula][0]];
      const bounded = (value) => (error == null ? "no bound" : measured(value, errors && error));
      return [measured(unbiased, errors?.[formula][0], 7), bounded(mean), bounded(mean - unbiased)];
    };
    const columns = [
      density ? ["under ρ", `under ${seriesName(order)}`, "bias"] : [],
      chains ? [`${chainsLabel} ± s.e.`] : [],
    ];
    const rows = Object.keys((density ?? chains).mean).map((formula) => [
      code(formula),
      ...(density ? series(formula) : []),
      ...(chains ? [measured(chains.mean[formula], chains.stderr[formula] ?? Infinity)] : []),
    ]);
    const length = chains && `${count(chains.chains)} chains of ${count(chains.steps)} steps`;
    return [
      table(`Means at η = ${number(eta, 6)}`, ["observable", ...columns.flat()], rows),
      chains && hint(`${length}, after a burn-in of ${count(chains.burn_in)}. Longer chains give smoother bins.`),
    ];
  }
}
