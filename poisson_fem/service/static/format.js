// Numbers and symbols as the page writes them. Numbers in tables can be pasted into a program.

const MISSING = "–";
const decade = (value) => Math.floor(Math.log10(Math.abs(value)));

export function number(value, digits = 4) {
  if (value == null || Number.isNaN(value)) return MISSING;
  const rounded = Number(value.toPrecision(digits));
  const isPlain = rounded === 0 || (decade(rounded) >= -4 && decade(rounded) < Math.max(digits, 6));
  return isPlain ? String(rounded) : rounded.toExponential().replace("e+", "e");
}

/** value ± error, with the value's digits down to the error's second. The bar is that of the number as printed. */
export function measured(value, error, mostDigits = 8) {
  if (value == null || error == null) return number(value, 6);
  if (error === Infinity) return `${number(value, 4)} ± ∞`;
  const digits = value && error ? decade(value) - decade(error) + 2 : mostDigits;
  const shown = digits > 0 ? number(value, Math.min(digits, mostDigits)) : "0";
  const bar = Math.max(error, Math.abs(Number(shown) - value));
  const unit = 10 ** (decade(bar) - 1);
  return `${shown} ± ${bar ? number(Math.ceil(bar / unit - 1e-9) * unit, 2) : 0}`;
}

export const count = (value) => (value < 1e7 ? Math.round(value).toLocaleString("en") : number(value, 2));

export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

export const percent = (share, digits = 3) => (share == null ? MISSING : `${number(100 * share, digits)}%`);

export const clipped = (text, most = 40) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

const respelled = (whole, digits) => String(whole).replace(/\d/g, (digit) => digits[digit]).replace("-", "⁻");

export const raised = (symbol, power) => symbol + respelled(power, "⁰¹²³⁴⁵⁶⁷⁸⁹");

export const termName = (k) => (k ? `μ${respelled(k, "₀₁₂₃₄₅₆₇₈₉")}` : "ρ");

export const seriesName = (order) => (order ? raised("π", order) : "ρ");

/** What was typed for a number. Text that is none is passed on, for the server to refuse in its own words. */
export function typedNumber(text) {
  if (!text.trim()) return undefined;
  return Number.isFinite(Number(text)) ? Number(text) : text;
}

/** The same for a whole number, in which the point of 1.000 may separate thousands. */
export const typedCount = (text) => (/\.\d{3}\s*$/.test(text) ? text : typedNumber(text));
