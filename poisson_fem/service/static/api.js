// Calls to the server, at addresses relative to the page. The token travels in a header: never in an address.

import { byId } from "./dom.js";

const KEY = "poisson-fem token";
const RETRY = 1000; // milliseconds
const GATEWAY = [502, 503, 504]; // a proxy's answers for a server that is down

/** "jobs" tells that a job was started, ended or deleted, and "online" that a lost server is back. */
export const news = new EventTarget();
export const announce = (kind) => news.dispatchEvent(new Event(kind));

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** `status` is 0 if the server was not reached, and null if it was not asked. */
export class Refusal extends Error {
  constructor({ cause, error, field = null, remedies }, status = null) {
    super(cause ?? error);
    Object.assign(this, { field, status, remedies: remedies ?? [] });
  }
}

let asking = null;

function askForToken(complaint) {
  asking ??= new Promise((resolve) => {
    const dialog = byId("token-dialog");
    byId("token-error").textContent = complaint;
    dialog.onclose = () => asking && !dialog.open && dialog.showModal();
    dialog.onsubmit = (event) => {
      event.preventDefault();
      sessionStorage.setItem(KEY, byId("token").value.trim());
      event.target.reset();
      asking = null;
      dialog.close();
      resolve();
    };
    dialog.showModal();
  });
  return asking;
}

export async function signIn() {
  if ((await call("healthz")).token_required && !sessionStorage.getItem(KEY)) await askForToken("");
}

let waiting = null;

/** One banner says that the server is lost, for as long as it is. */
function serverIsBack() {
  waiting ??= (async () => {
    byId("offline").hidden = false;
    do await pause(RETRY);
    while (!(await fetch("healthz").catch(() => null))?.ok);
    [byId("offline").hidden, waiting] = [true, null];
    announce("online");
  })();
  return waiting;
}

/** The response. A `body` is a file, or a value to send as JSON. Unless it is sent `once`, it waits for a lost server. */
export async function send(path, how = {}) {
  const { body, signal, once, method = body ? "POST" : "GET" } = how;
  const token = sessionStorage.getItem(KEY);
  const isFile = body instanceof Blob;
  const headers = { "content-type": isFile ? "application/octet-stream" : "application/json" };
  if (token) headers.authorization = `Bearer ${token}`;
  const request = { method, body: isFile ? body : JSON.stringify(body), headers, signal };
  const response = await fetch(path, request).catch(() => signal?.throwIfAborted());
  if (response?.ok) return response;
  if (!response || GATEWAY.includes(response.status)) {
    const back = serverIsBack();
    if (once) throw new Refusal({ error: "This was not sent, since the server does not answer. Try it again." }, 0);
    await back;
    return send(path, how);
  }
  if (response.status === 401) {
    if (token === sessionStorage.getItem(KEY)) await askForToken(token ? "The server did not accept that token." : "");
    return send(path, how);
  }
  const answer = await response.json().catch(() => ({ error: `The server answered ${response.status}.` }));
  throw new Refusal(answer, response.status);
}

export const call = async (path, how) => (await send(path, how)).json();

export const queryOf = (values) => String(new URLSearchParams(Object.entries(values).filter(([, value]) => value != null)));

export const jobPath = (id, rest = "", query = {}) => `v1/jobs/${encodeURIComponent(id)}${rest}?${queryOf(query)}`;

/** Submit a job: on its own problem, or else on that of `lead`. */
export async function submit(request, lead = null) {
  const job = await call(lead ? jobPath(lead, "/group") : "v1/jobs", { body: request, once: true });
  announce("jobs");
  return job;
}

export async function cancel(id) {
  await send(jobPath(id, "/cancel"), { body: {} });
  announce("jobs");
}
