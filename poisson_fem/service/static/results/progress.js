// A job under way: its stage, how far it is, and a way to cancel it.

import { button, capitalized, counted, fill, html } from "../dom.js";

export function stage({ status, ahead, progress }) {
  if (status === "queued") return ahead ? `Queued behind ${counted(ahead, "job")}` : "Queued";
  return capitalized(progress?.stage ?? status);
}

function timeLeft(seconds) {
  if (seconds == null) return "";
  const [unit, size] = seconds < 90 ? ["s", 1] : seconds < 5400 ? ["min", 60] : ["h", 3600];
  return `about ${Math.max(Math.round(seconds / size), 1)} ${unit} left`;
}

export class Progress {
  #bar = html("progress", { "aria-label": "Progress" });
  #text = html("span", { role: "status" });
  #left = html("span"); // outside the status, which a screen reader would repeat every second

  constructor(cancel) {
    this.element = html("div", { class: "progress", hidden: "" }, button("Cancel", cancel), this.#bar, this.#text, this.#left);
  }

  show(job) {
    this.element.hidden = job.finished != null;
    if (this.#text.textContent !== stage(job)) fill(this.#text, stage(job));
    fill(this.#left, timeLeft(job.progress?.seconds_left));
    if (job.progress?.fraction == null) this.#bar.removeAttribute("value");
    else this.#bar.value = job.progress.fraction;
  }
}
