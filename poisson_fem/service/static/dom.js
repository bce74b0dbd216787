// Elements from plain values. A string always becomes a text node, so nothing here can turn text into markup.

export const byId = (id) => document.getElementById(id);

export const fromTemplate = (id) => byId(id).content.cloneNode(true);

/** Replace an element's children. Lists are flattened, and null, undefined and false are left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

function built(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value != null) element.setAttribute(name, value);
  }
  return fill(element, children);
}

/** An attribute whose value is a function listens to the event of that name. */
export const html = (tag, attributes = {}, ...children) => built(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  built(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const code = (text) => html("code", {}, text);

export const hint = (...text) => html("p", { class: "hint" }, text);

export const warning = (text) => html("p", { class: "warning" }, text);

/** A refusal's further lines quote a formula and point into it, so they keep their columns. */
export function wordForWord(message) {
  const [first, ...rest] = message.split("\n");
  return [first, rest.length > 0 && ["\n", html("samp", {}, rest.join("\n"))]];
}

export const refusal = (message) => html("p", { class: "refusal", role: "alert" }, wordForWord(message));

/** Cut at its edge, a table would show -3020 as -302. So one that does not fit gives each row several lines. */
function fit(frame) {
  frame.classList.remove("stacked");
  frame.classList.toggle("stacked", frame.scrollWidth > frame.clientWidth);
}

/** The first cell of each row is its heading. */
export function table(caption, columns, rows) {
  const cell = (content, k) => html("td", { "data-column": columns[k + 1] }, content);
  const row = ([name, ...cells]) =>
    html("tr", {}, html("th", { scope: "row" }, name), cells.map(cell));
  const head = html("thead", {}, html("tr", {}, columns.map((name) => html("th", { scope: "col" }, name))));
  const whole = html("table", {}, html("caption", {}, caption), head, html("tbody", {}, rows.map(row)));
  const frame = html("div", { class: "table" }, whole);
  queueMicrotask(() => fit(frame));
  new ResizeObserver(() => requestAnimationFrame(() => fit(frame))).observe(frame);
  return frame;
}

/** Have the browser save a blob as a file. */
export function save(blob, name) {
  const href = URL.createObjectURL(blob);
  html("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export function facts(pairs) {
  const entry = ([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value));
  return html("dl", { class: "facts" }, pairs.map(entry));
}

/** A labelled menu. `chosen` gets the place of the choice: 0 now, and again at each change. */
export function menu(label, choices, chosen) {
  const change = (event) => chosen(event.target.selectedIndex);
  const select = html("select", { change }, choices.map((text) => html("option", {}, text)));
  chosen(0);
  return choices.length > 1 && html("label", { class: "menu" }, label, select);
}
