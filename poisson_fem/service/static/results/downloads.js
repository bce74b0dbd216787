// A job's files. A plain link could not carry the token.

import { jobPath, send } from "../api.js";
import { button, save } from "../dom.js";

const FILES = {
  result: ["JSON", "json"],
  report: ["Report", "html"],
  vtu: ["VTU", "vtu"],
  solution: ["Saved solution", "pfem"],
};

/** `content()` gives a blob, and `failed` is told of its refusal. */
export function download(label, fileName, content, failed) {
  const click = async () => {
    element.ariaBusy = "true";
    await content().then((blob) => save(blob, fileName), failed);
    element.ariaBusy = null;
  };
  const element = button(`↓ ${label}`, click, { class: "quiet", "aria-label": `Download ${label}` });
  return element;
}

export function downloadOf(job, name, failed, query = () => ({})) {
  const [label, suffix] = FILES[name];
  const content = async () => (await send(jobPath(job.id, `/${name}`, query()))).blob();
  return download(label, `${job.task}-${job.id.slice(0, 8)}.${suffix}`, content, failed);
}
