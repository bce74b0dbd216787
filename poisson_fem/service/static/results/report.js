// The view of any task's report, and its pictures. The server has written every word and drawn every plot.

import { copier, hint, html, unbroken } from "../dom.js";
import { remedyList } from "../remedies.js";
import { table } from "./tables.js";

/** Where the results' column is too narrow for a row of panels: on a telephone, and just beside the form. */
export const narrow = matchMedia("(max-width: 40rem), (min-width: 60.01rem) and (max-width: 66rem)");

export function facts(pairs) {
  const entry = ([name, value]) => [html("dt", {}, name), html("dd", {}, unbroken(value))];
  return pairs.length > 0 && html("dl", { class: "facts" }, pairs.map(entry));
}

export function figures({ pictures, failure }) {
  const figure = ({ title, caption, wide, narrow: stacked }) => {
    const source = wide && stacked && html("source", { media: narrow.media, srcset: stacked });
    const image = html("picture", {}, source, html("img", { src: wide ?? stacked, alt: title }));
    return html("figure", {}, html("figcaption", {}, unbroken(title)), image, caption && hint(caption));
  };
  return [pictures.map(figure), failure && html("p", { class: "warning" }, failure)];
}

/** `means` are those of its notes' remedies. The fact named `headline` leads, and `pictures` follow the first table. */
export function report(view, { means, headline, pictures } = {}) {
  const note = ({ text, warning, remedies }) =>
    html("div", { class: warning ? "warning" : "note" }, html("p", {}, unbroken(text)), remedyList(remedies, means));
  const [name, answer] = view.facts.find(([each]) => each === headline) ?? [];
  const [first, ...others] = view.tables.map(table);
  return [
    view.lead && html("p", { class: "lead" }, unbroken(view.lead)),
    answer && html("p", { class: "headline" }, `The ${name} is `, html("strong", {}, unbroken(answer))),
    facts(view.facts.filter(([each]) => each !== headline)),
    view.notes.filter(({ warning }) => warning).map(note),
    first,
    pictures,
    others,
    view.notes.filter(({ warning }) => !warning).map(note),
    view.code && html("div", { class: "listing" }, copier("Copy the code", () => view.code), html("pre", { tabindex: 0 }, view.code)),
    view.sequels.map((each) => [html("h3", {}, each.title), report(each, { means, headline })]),
  ];
}
