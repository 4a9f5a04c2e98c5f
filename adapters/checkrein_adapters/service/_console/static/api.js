// Requests to the service. Paths are relative to the page, so any mount point works.

import { parseReply } from "./exact.js";
import { session } from "./session.js";

const [READ_MS, WRITE_MS] = [12_000, 60_000];
let skew = 0;

/** A failed request. `status` is 0 if no answer came. */
export class Problem extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Unix time by the service's clock, which may not be this device's. */
export const now = () => Date.now() / 1000 + skew;
export const runPath = (id) => `runs/${encodeURIComponent(id)}`;

export function withQuery(path, values) {
  const given = Object.entries(values).filter(([, value]) => value != null && value !== "");
  return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}

export function get(path, signal) {
  return exchange(path, { signal: AbortSignal.any([signal, AbortSignal.timeout(READ_MS)]) });
}

export function post(path, body) {
  const headers = { "Content-Type": "application/json" };
  const signal = AbortSignal.timeout(WRITE_MS);
  return exchange(path, { method: "POST", headers, body: JSON.stringify(body), signal });
}

/** The response, if it is a success. Throws a `Problem`. */
export async function request(path, { headers = {}, ...options }) {
  if (session.token) {
    if (!/^[ -~]+$/.test(session.token)) throw signedOut();
    headers.Authorization = `Bearer ${session.token}`;
  }
  const settings = { ...options, headers, cache: "no-store", redirect: "manual" };
  const response = await fetch(path, settings).catch(unreachable);
  // A host that redirects is sending us to its own sign-in page.
  if (response.status === 401 || response.type === "opaqueredirect") throw signedOut();
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  const said = typeof detail === "string" && detail.replace(/(?<![.!?])$/, ".");
  throw new Problem(response.status, said || `The service answered ${response.status}.`);
}

async function exchange(path, options) {
  const response = await request(path, options);
  const ahead = (Date.parse(response.headers.get("Date")) - Date.now()) / 1000;
  skew = Math.abs(ahead) > 5 ? ahead : 0;
  return parseReply(await response.text().catch(unreachable));
}

function unreachable() {
  throw new Problem(0, "The service cannot be reached.");
}

function signedOut() {
  dispatchEvent(new Event("signedout"));
  return new Problem(401, "You are not signed in.");
}
