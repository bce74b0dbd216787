// Calls to the server. The token travels in a header and rests in this tab's storage: never in an address.

import { byId } from "./dom.js";
import { worded } from "./remedies.js";

const KEY = "poisson-fem token";

/** `status` is 0 when the server could not be reached. */
export class Refusal extends Error {
  constructor(message, field = null, status = 0) {
    super(message);
    Object.assign(this, { field, status });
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
  if ((await call("/healthz")).token_required && !sessionStorage.getItem(KEY)) await askForToken("");
}

/** The response to a GET, or to a POST if there is a body: a file, or else a value to send as JSON. */
export async function send(path, { body, signal } = {}) {
  const token = sessionStorage.getItem(KEY);
  const isFile = body instanceof Blob;
  const headers = { "content-type": isFile ? "application/octet-stream" : "application/json" };
  if (token) headers.authorization = `Bearer ${token}`;
  const request = { method: body ? "POST" : "GET", body: isFile ? body : JSON.stringify(body), headers, signal };
  const response = await fetch(path, request).catch(() => {
    signal?.throwIfAborted();
    throw new Refusal("The server does not answer. Check that it is running, and try again.");
  });
  if (response.ok) return response;
  if (response.status === 401) {
    if (token === sessionStorage.getItem(KEY)) await askForToken(token ? "The server did not accept that token." : "");
    return send(path, { body, signal });
  }
  const answer = await response.json().catch(() => ({ error: `The server answered ${response.status}.` }));
  throw new Refusal(worded(answer), answer.field, response.status);
}

export const call = async (path, how) => (await send(path, how)).json();

export const jobPath = (id, rest = "") => `/v1/jobs/${encodeURIComponent(id)}${rest}`;
