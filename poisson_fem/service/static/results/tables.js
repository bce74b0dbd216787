// Tables that never cut a number. One that does not fit gives each row several lines, so none ever scrolls.

import { hint, html, unbroken } from "../dom.js";

function fit(frame) {
  frame.classList.remove("stacked");
  frame.classList.toggle("stacked", frame.scrollWidth > frame.clientWidth);
}

/** The first cell of each row is its heading. */
export function table({ title, columns, rows, caption }) {
  const cell = (text, k) => html("td", { "data-column": columns[k + 1] }, unbroken(text));
  const row = ([name, ...cells]) => html("tr", {}, html("th", { scope: "row" }, name), cells.map(cell));
  const head = html("thead", {}, html("tr", {}, columns.map((name) => html("th", { scope: "col" }, name))));
  const frame = html("div", { class: "table" }, html("table", {}, html("caption", {}, unbroken(title)), head, html("tbody", {}, rows.map(row))));
  queueMicrotask(() => fit(frame));
  new ResizeObserver(() => requestAnimationFrame(() => fit(frame))).observe(frame);
  return [frame, caption && hint(unbroken(caption))];
}
