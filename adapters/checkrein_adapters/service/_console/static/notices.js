// Messages that float above the page, so that they never move anything on it.

import { fill, refill } from "./dom.js";

const TOAST_MS = 8000;
const troubles = new Map();
let fading;

export function toast(text, tone = "plain") {
  const element = fill(document.getElementById("toast"), text);
  element.dataset.tone = tone;
  clearTimeout(fading);
  fading = setTimeout(() => fill(element), TOAST_MS);
}

/** Say why `source` cannot keep the page current, or with no `text`, that it can again. */
export function trouble(source, text) {
  if (text) troubles.set(source, text);
  else troubles.delete(source);
  refill(document.getElementById("trouble"), troubles.values().next().value);
  document.body.classList.toggle("stale", troubles.size > 0);
}

/** Why an action failed. If no answer came, it may still have been done. */
export function failure(error) {
  const unsure = !error.status || error.status >= 500;
  return unsure ? `${error.message} Your request may or may not have taken effect.` : error.message;
}
