// Elements from plain values. A string always becomes a text node, so nothing here can turn text into markup.

export const byId = (id) => document.getElementById(id);

export const fromTemplate = (id) => byId(id).content.cloneNode(true);

/** Replace an element's children. Lists are flattened, and null, undefined, false and "" are left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false && child !== ""));
  return element;
}

/** An attribute whose value is a function listens to the event of that name. */
export function html(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value != null) element.setAttribute(name, value);
  }
  return fill(element, children);
}

export const code = (text) => html("code", {}, text);

export const hint = (...text) => html("p", { class: "hint" }, text);

export const button = (text, click, more = {}) => html("button", { type: "button", click, ...more }, text);

export const counted = (value, noun) => `${value.toLocaleString("en")} ${noun}${value === 1 ? "" : "s"}`;

export const capitalized = (text) => text.replace(/^[a-z]/, (letter) => letter.toUpperCase());

/** Text in which no line ends inside a number, as it might after the e- of 2.4e-10. */
export const unbroken = (text) =>
  text.split(/((?:[-−+]|\b)\d[\d.,]*(?:e[-+]?\d+)?%?)/).map((part, k) => (k % 2 ? html("span", { class: "number" }, part) : part));

/** A refusal's further lines quote a formula and point into it, so they keep their columns. */
export function wordForWord(message) {
  const [first, ...rest] = message.split("\n");
  return [unbroken(first), rest.length > 0 && ["\n", html("samp", {}, rest.join("\n"))]];
}

/** Have the browser save a blob as a file. */
export function save(blob, name) {
  const href = URL.createObjectURL(blob);
  html("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** A button that copies `text()`, and says for a moment whether it could. */
export function copier(label, text, more = {}) {
  const click = async () => {
    try {
      await navigator.clipboard.writeText(text());
      fill(element, "Copied");
    } catch {
      fill(element, "Copy it by hand");
    }
    setTimeout(() => fill(element, label), 3000);
  };
  const element = button(label, click, { "aria-live": "polite", ...more });
  return element;
}
