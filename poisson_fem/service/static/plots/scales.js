// From values to pixels, with round ticks.

import { raised } from "../format.js";

export const spaced = (low, high, count) =>
  Array.from({ length: count }, (_, place) => low + ((high - low) * place) / (count - 1));

export function extent(values) {
  const widened = ([low, high], value) => [Math.min(low, value), Math.max(high, value)];
  return values.filter(Number.isFinite).reduce(widened, [Infinity, -Infinity]);
}

export function padded([low, high], share = 0.06) {
  if (!(low <= high)) return [-1, 1];
  const margin = share * (high - low) || Math.abs(high) || 1;
  return [low - margin, high + margin];
}

/** The values below which these shares of the total weight lie. */
export function quantiles(values, weights, shares) {
  const order = [...values.keys()].filter((place) => values[place] != null).sort((a, b) => values[a] - values[b]);
  let total = 0;
  const below = order.map((place) => (total += weights[place]));
  return shares.map((share) => values[order[below.findIndex((weight) => weight >= share * total)]]);
}

/** Fixed-point down to the digit 10^last, unless the axis's largest value is very small or large. */
function label(value, last, largest) {
  const power = Math.floor(Math.log10(largest));
  const fixed = (shown, digit) => shown.toFixed(Math.min(Math.max(-digit, 0), 20)).replace("-", "−");
  if (value === 0) return "0";
  if (power >= -4 && power < 6) return fixed(value, last);
  return `${fixed(value / 10 ** power, last - power)}×${raised("10", power)}`;
}

function linearTicks([low, high], most) {
  const last = Math.floor(Math.log10((high - low) / most));
  const factor = [1, 2, 5, 10].find((each) => each * 10 ** last >= (high - low) / most);
  const [step, largest] = [factor * 10 ** last, Math.max(-low, high)];
  const first = Math.ceil(low / step);
  const values = Array.from({ length: Math.floor(high / step) - first + 1 }, (_, place) => (first + place) * step);
  return values.map((value) => ({ value, text: label(value, last + (factor === 10), largest) }));
}

function logTicks([low, high], most) {
  const [first, last] = [Math.floor(Math.log10(low)), Math.ceil(Math.log10(high))];
  const decades = Math.log10(high / low);
  if (decades < 0.7) return linearTicks([low, high], most);
  const [factors, stride] = [3 * decades <= most || decades < 2 ? [1, 2, 5] : [1], Math.ceil(decades / most)];
  const isPlain = first >= -4 && last <= 4;
  const tick = (factor, power) => {
    const value = Number(`${factor}e${power}`);
    return { value, text: isPlain ? String(value) : (factor > 1 ? `${factor}×` : "") + raised("10", power) };
  };
  return spaced(first, last, last - first + 1)
    .filter((power) => power % stride === 0)
    .flatMap((power) => factors.map((factor) => tick(factor, power)))
    .filter(({ value }) => low <= value && value <= high);
}

export const ticksOf = ({ range, log }, most) => (log ? logTicks : linearTicks)(range, Math.max(most, 2.5));

/** The map from an axis's range to [from, to], with its inverse. */
export function scale({ range, log }, from, to) {
  const [forward, back] = log ? [Math.log, Math.exp] : [Number, Number];
  const [low, high] = range.map((end) => forward(end));
  const map = (value) => from + ((to - from) * (forward(value) - low)) / (high - low);
  map.inverse = (pixel) => back(low + ((high - low) * (pixel - from)) / (to - from));
  return map;
}
