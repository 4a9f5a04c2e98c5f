// Keeping a view current. A hidden tab rests, and a slow service is asked less often.

import { clock } from "./format.js";
import { trouble } from "./notices.js";

export const DONE = Symbol("done");
const LONGEST_REST_MS = 15_000;

/**
 * Call `load` until `signal` aborts, it returns `DONE`, or the service refuses it for good.
 * `failed(error)` hears of such a refusal, and of any failure before the first success.
 * With `unseen`, it goes on slowly while the tab is hidden.
 * Returns a function that asks for the next call at once.
 */
export function poll(signal, load, { failed = () => {}, every = 2000, unseen = false } = {}) {
  let hurried = new AbortController();
  (async () => {
    let loadedAt = null;
    while (unseen ? !signal.aborted : await visible(signal)) {
      const began = performance.now();
      hurried = new AbortController();
      try {
        if ((await load()) === DONE) break;
        loadedAt = Date.now() / 1000;
        trouble(load, null);
      } catch (error) {
        if (signal.aborted) break;
        if (!loadedAt || isFinal(error)) failed(error);
        if (isFinal(error)) break;
        const age = loadedAt ? ` What you see is from ${clock(loadedAt)}.` : "";
        trouble(load, `${error.message}${age} Trying again…`);
      }
      const pause = Math.max(every, Math.min(5 * (performance.now() - began), LONGEST_REST_MS));
      await rest(
        document.hidden ? LONGEST_REST_MS : pause,
        AbortSignal.any([signal, hurried.signal]),
      );
    }
    trouble(load, null);
  })();
  const hurry = () => hurried.abort();
  document.addEventListener("visibilitychange", hurry, { signal });
  return hurry;
}

export function isFinal({ status }) {
  return status >= 400 && status < 500 && status !== 408 && status !== 429;
}

export function rest(milliseconds, signal) {
  return new Promise((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, signal.aborted ? 0 : milliseconds);
    signal.addEventListener("abort", wake);
  });
}

/** Wait until the tab is on screen. False if `signal` aborts first. */
export async function visible(signal) {
  while (document.hidden && !signal.aborted) {
    await new Promise((resolve) => {
      document.addEventListener("visibilitychange", resolve, { once: true });
    });
  }
  return !signal.aborted;
}
