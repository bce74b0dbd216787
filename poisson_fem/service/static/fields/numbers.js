// Numbers as people type them. What could mean two numbers is never guessed.

const PLAIN = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;
const GROUPED = /^[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?$/;
const ONE_GROUP = /^[-+]?[1-9]\d{0,2}([.,])\d{3}$/;
const [LEAST, MOST] = [1e-100, 1e100]; // the sizes that the server takes

function parsed(typed, { whole, share }) {
  let text = typed.replace("−", "-").replace(/(?<=\d)[\s_'](?=\d{3}(\D|$))/g, "");
  const isPercent = text.endsWith("%");
  if (isPercent && !share) throw new Error("This is no share of anything. Write it without %.");
  text = text.replace(/\s*%$/, "");
  // A count has no decimals, so its comma separates thousands. But 1.000 is how programs print 1.
  if (text.match(ONE_GROUP)?.[1] === (whole ? "." : ",")) {
    const [small, large] = [Number(text.replace(",", ".")), text.replace(/[.,]/, "")];
    throw new Error(`${typed} could be ${small} or ${large}. Write the one that you mean.`);
  }
  text = GROUPED.test(text) ? text.replaceAll(",", "") : text.replace(",", ".");
  if (!PLAIN.test(text)) throw new Error(`${typed} is not a number. Write one such as ${whole ? "32 or 10000" : "0.5 or 2e-4"}.`);
  const size = Math.abs(Number(text));
  if (size > MOST) throw new Error(`${typed} is too large. The limit is ${MOST}.`);
  if (size < LEAST && /^[^e]*[1-9]/i.test(text)) throw new Error(`${typed} is too small. The limit is ${LEAST}.`);
  return isPercent ? Number((Number(text) / 100).toPrecision(15)) : Number(text);
}

/** The number, or an error that says what to write. `rule` is {whole, share, above, least, most}. */
export function readNumber(typed, rule) {
  const value = parsed(typed.trim(), rule);
  if (rule.whole && !Number.isInteger(value)) throw new Error("Write a whole number.");
  if (value <= rule.above) throw new Error(`Write a number above ${rule.above}.`);
  if (value < rule.least) throw new Error(`Write ${rule.least} or more.`);
  if (value > rule.most) throw new Error(`Write ${rule.most}${rule.share ? ` (${100 * rule.most}%)` : ""} or less.`);
  return value;
}

/** Those of a line, apart by spaces or semicolons. A comma between digits belongs to a number. */
export const readNumbers = (line, rule) => line.split(/,?\s+|;|,$/).filter(Boolean).map((each) => readNumber(each, rule));

/** Down to so many digits, so that it stays on its side of a limit. */
export function roundedDown(value, digits) {
  const power = Math.floor(Math.log10(value)) - digits + 1;
  return Number(`${Math.floor(value / 10 ** power)}e${power}`);
}
