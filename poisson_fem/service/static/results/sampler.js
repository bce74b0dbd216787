// A solution's values on lattices: planes for maps, and the marginals of each ρμ_k, which hold for every η.
//
// A lattice along the parameters' axes would miss a thin ridge, so there it follows ρ's covariance.

import { call, jobPath, Refusal } from "../api.js";
import { number } from "../format.js";
import { spaced } from "../plots/scales.js";

const THIN = 0.25; // a standard deviation given other parameters, as a share of the whole one
const MOST_POINTS = 250_000;
const MARGINAL_POINTS = { 1: [601], 2: [101, 49], 3: [41, 19, 19] };
const PLANE_POINTS = { 2: 121, 3: 71 };

const sum = (values) => values.reduce((total, value) => total + value, 0);

/** The covariance once parameter k is known. */
const given = (covariance, k) =>
  covariance.map((row) => row.map((entry, j) => entry - (row[k] * covariance[k][j]) / covariance[k][k]));

/** origin + Σ value·direction, through the last axis first. */
function lattice(origin, axes) {
  const moved = (point, { direction, values }) => values.map((t) => point.map((x, k) => x + t * direction[k]));
  return axes.reduce((points, axis) => points.flatMap((point) => moved(point, axis)), [origin]);
}

export class Sampler {
  static async of(id, signal) {
    const sampler = new Sampler();
    sampler.evaluate = (body) => call(jobPath(id, "/evaluate"), { body, signal });
    sampler.view = await sampler.evaluate({});
    if (sampler.dimension > 1) await sampler.#measure();
    return sampler;
  }

  get dimension() {
    return this.view.parameters.length;
  }

  /** ρ's mean and covariance, from moments about the peak so that a distant mode loses no digits. */
  async #measure() {
    const { parameters, peak, stability_limit: limit } = this.view;
    const offsets = parameters.map((name, k) => `(\`${name}\` - (${peak[k]}))`);
    const products = offsets.map((one) => offsets.map((other) => `${one}*${other}`));
    const observe = [...offsets, ...products.flat()];
    const { mean } = (await this.evaluate({ eta: (limit ?? 1) / 2, order: 0, observe })).density;
    const shift = offsets.map((formula) => mean[formula]);
    this.mean = shift.map((value, k) => peak[k] + value);
    this.covariance = products.map((row, i) => row.map((formula, j) => mean[formula] - shift[i] * shift[j]));
  }

  #unit(k) {
    return this.view.parameters.map((_, place) => Number(place === k));
  }

  #isThin(narrow, wide, k) {
    return narrow[k][k] < THIN ** 2 * wide[k][k];
  }

  /** ρ and each μ_k over parameters i and j, with any third at the peak. */
  async plane(i, j) {
    const { parameters, box, peak } = this.view;
    const third = parameters.findIndex((_, k) => k !== i && k !== j);
    const slice = third < 0 ? this.covariance : given(this.covariance, third);
    const across = given(slice, i);
    const slope = this.#isThin(across, slice, j) ? Number((slice[i][j] / slice[i][i]).toPrecision(10)) : 0;
    const around = (centre, variance) => [-4.5, 4.5].map((reach) => centre + reach * Math.sqrt(variance));
    const whole = (k) => (this.#isThin(slice, this.covariance, k) ? around(peak[k], slice[k][k]) : box[k]);
    const centre = third < 0 ? this.mean : peak;
    const ranges = [whole(i), slope ? around(centre[j] - slope * centre[i], across[j][j]) : whole(j)];
    const axes = ranges.map((range) => spaced(...range, PLANE_POINTS[this.dimension]));
    const points = lattice(peak.map((value, k) => (k === third ? value : 0)), [
      { direction: this.#unit(i).with(j, slope), values: axes[0] },
      { direction: this.#unit(j), values: axes[1] },
    ]);
    const shear = slope ? ` ${slope > 0 ? "−" : "+"} ${number(Math.abs(slope), 10)} ${parameters[i]}` : "";
    const { rho, mu } = await this.evaluate({ points });
    return { axes, labels: [parameters[i], parameters[j] + shear], rho, mu };
  }

  /** Parameter i's marginal: `terms[k]` is that of ρμ_k at `x`. It is refined until ρ's is smooth and has mass 1. */
  async marginal(i) {
    let counts = MARGINAL_POINTS[this.dimension];
    for (let reach = 5; counts.reduce((a, b) => a * b) <= MOST_POINTS; reach += 1.5) {
      const { origin, axes } = this.#slices(i, counts, reach);
      const { rho, mu } = await this.evaluate({ points: lattice(origin, axes) });
      const [x, size] = [axes[0].values, rho.length / counts[0]];
      const [step, ...steps] = axes.map(({ values }) => values[1] - values[0]);
      const volume = steps.reduce((a, b) => a * b, 1);
      const terms = mu.map((values) => {
        const products = values.map((value, place) => rho[place] * value);
        return x.map((_, place) => volume * sum(products.slice(place * size, (place + 1) * size)));
      });
      const [mass, bends] = [step * sum(terms[0]), terms[0].slice(2).map((v, k) => v - 2 * terms[0][k + 1] + terms[0][k])];
      const isSmooth = step * sum(bends.map(Math.abs)) < 0.12;
      if (isSmooth && Math.abs(mass - 1) < 2e-3) return { x, terms, rho, mu };
      counts = counts.map((count) => 2 * count - 1);
    }
    const name = this.view.parameters[i];
    throw new Refusal(`The marginal of ${name} has features too narrow to draw here. Download the VTU file to see it.`);
  }

  #slices(i, counts, reach) {
    const { parameters, box } = this.view;
    const order = [i, ...[...parameters.keys()].filter((k) => k !== i)];
    const known = [this.covariance];
    for (const k of order.slice(0, -1)) known.push(given(known.at(-1), k));
    if (!order.slice(1).some((k, place) => this.#isThin(known[place + 1], this.covariance, k))) {
      const axes = order.map((k, place) => ({ direction: this.#unit(k), values: spaced(...box[k], counts[place]) }));
      return { origin: parameters.map(() => 0), axes };
    }
    const axes = order.map((k, place) => {
      const [row, deviation] = [known[place][k], Math.sqrt(known[place][k][k])];
      const range = place ? [-reach * deviation, reach * deviation] : box[k];
      return { direction: row.map((entry) => entry / row[k]), values: spaced(...range, counts[place]) };
    });
    return { origin: this.mean.map((value, k) => value - this.mean[i] * axes[0].direction[k]), axes };
  }
}
