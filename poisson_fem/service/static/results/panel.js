// A section that follows one job: its progress, with a way to cancel it, then its refusal or its downloads.

import { call, jobPath, send } from "../api.js";
import { byId, fill, hint, html, refusal, save } from "../dom.js";
import { counted } from "../format.js";
import { inPageTerms } from "../remedies.js";

const DOWNLOADS = {
  result: ["JSON", "json"],
  report: ["Report", "html"],
  vtu: ["VTU", "vtu"],
  solution: ["Saved solution", "pfem"],
};
const [POLL, RETRY] = [0.5, 2]; // seconds

function stage({ status, ahead, progress }) {
  if (status === "queued") return ahead ? `Queued behind ${counted(ahead, "job")}` : "Queued";
  return progress ? progress.stage.replace(/^[a-z]/, (letter) => letter.toUpperCase()) : "Running";
}

function timeLeft(seconds) {
  if (seconds == null) return "";
  const [unit, size] = seconds < 90 ? ["s", 1] : seconds < 5400 ? ["min", 60] : ["h", 3600];
  return `about ${Math.max(Math.round(seconds / size), 1)} ${unit} left`;
}

export class Panel {
  #line;
  #links;
  #leaving;
  #turn = new AbortController();
  #running = null;

  /** `vtuQuery()` gives the query of the VTU download. */
  constructor(id, leaving, vtuQuery = () => "") {
    this.section = byId(id);
    this.body = this.section.querySelector(".body");
    this.controls = this.section.querySelector("form");
    this.vtuQuery = vtuQuery;
    this.#line = this.section.querySelector(".job");
    this.#links = this.section.querySelector(".downloads");
    this.#leaving = leaving;
  }

  refuse({ message }) {
    this.section.hidden = false;
    fill(this.#line, refusal(message));
  }

  /** The job once it has ended, or null if another has taken its place. That one is then cancelled, if `owned`. */
  async follow(job, owned = false) {
    this.#turn.abort();
    this.#running?.();
    this.#turn = new AbortController();
    const signal = AbortSignal.any([this.#turn.signal, this.#leaving]);
    const cancel = () => call(jobPath(job.id, "/cancel"), { body: {} }).catch((error) => this.refuse(error));
    this.#running = owned ? cancel : null;
    const [bar, text] = [html("progress", { "aria-label": "Progress" }), html("span", { role: "status" })];
    const left = html("span", {}); // outside the status, which a screen reader would repeat every second
    this.section.hidden = false;
    fill(this.body);
    fill(this.#links);
    const button = html("button", { click: cancel }, "Cancel");
    fill(this.#line, html("div", { class: "progress" }, bar, text, left, button));
    const say = (words) => text.textContent === words || fill(text, words);
    while (job.finished == null) {
      say(stage(job));
      fill(left, timeLeft(job.progress?.seconds_left));
      if (job.progress?.fraction == null) bar.removeAttribute("value");
      else bar.value = job.progress.fraction;
      try {
        job = await call(jobPath(job.id, `?wait=${POLL}`), { signal });
      } catch (error) {
        if (error.status && error.status < 500) this.refuse(error);
        if (signal.aborted || (error.status && error.status < 500)) return null;
        say("Waiting for the server. The job is kept.");
        await new Promise((resolve) => setTimeout(resolve, 1000 * RETRY));
      }
    }
    this.#running = null;
    job = inPageTerms(job);
    fill(this.#line, job.status === "failed" && refusal(job.error), job.status === "cancelled" && hint("Cancelled."));
    const offered = job.downloads.filter((name) => name !== "vtu" || job.result?.method !== "polynomial");
    fill(this.#links, offered.map((name) => this.#download(job, name)));
    return job;
  }

  /** A plain link could not carry the token. */
  #download(job, name) {
    const [label, suffix] = DOWNLOADS[name];
    const click = async () => {
      button.setAttribute("aria-busy", "true");
      try {
        const response = await send(jobPath(job.id, `/${name}${name === "vtu" ? this.vtuQuery() : ""}`));
        save(await response.blob(), `${job.task}-${job.id.slice(0, 8)}.${suffix}`);
        fill(this.#line);
      } catch (error) {
        this.refuse(error);
      }
      button.removeAttribute("aria-busy");
    };
    const button = html("button", { class: "quiet", "aria-label": `Download ${label}`, click }, `↓ ${label}`);
    return button;
  }
}
