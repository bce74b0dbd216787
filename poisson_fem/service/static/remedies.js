// Refusals in the page's terms. A remedy that names options or a task is a button that applies it, or is left out.

import { news } from "./api.js";
import { button, capitalized, html, wordForWord } from "./dom.js";
import { tasks } from "./tasks.js";

const SETTING = /"(\w+)"(: (?:\[.*?\](?!")|"[^"]*"|[^\s,]*[^\s,.]))?/g;

/** Such a remedy gives no value, so the user is taken to the field. */
export const isDirection = (value) => value === "larger" || value === "smaller";

/** The server's clause, with the labels of `fields` for the API's names. */
function worded({ text, options, task }, fields) {
  if (task) return text.replace(`the task "${task}"`, `“${tasks.get(task).title}”`);
  const setting = (whole, name, value) => (name in options ? fields.get(name).quoted(value && options[name], !value) : whole);
  return text.replace(SETTING, setting);
}

/**
 * `means` says what can be done where the remedy is shown. `start(task)` gives a click's listener, or nothing.
 * Each of its `settings` is {fields, change(options)}.
 */
function item(remedy, { start, settings = [] }) {
  const names = Object.keys(remedy.options);
  const offer = (click, fields) => click && html("li", {}, button(capitalized(worded(remedy, fields)), click));
  if (remedy.task) return tasks.has(remedy.task) && offer(start?.(remedy.task));
  if (!names.length) return html("li", {}, `${capitalized(remedy.text)}.`);
  const owner = settings.find(({ fields }) => names.every((name) => fields.get(name)));
  return owner && offer(() => owner.change(remedy.options), owner.fields);
}

export function remedyList(remedies, means = {}) {
  const items = (remedies ?? []).map((remedy) => item(remedy, means)).filter(Boolean);
  return items.length > 0 && html("ul", { class: "remedies", "aria-label": "Remedies" }, items);
}

/** One that only says that the server was lost goes when it is back. */
export function refusal({ message, remedies, status }, means, look = "refusal") {
  const element = html("div", { class: look, role: "alert" }, html("p", {}, wordForWord(message)), remedyList(remedies, means));
  if (status === 0) news.addEventListener("online", () => element.remove(), { once: true });
  return element;
}
