// Edits and reasons that are not sent yet. They outlast a change of view, and a reload.

import { remember, remembered } from "./session.js";

const NAME = "drafts 1";
const MOST = 50;
const drafts = new Map(JSON.parse(remembered(NAME)));

addEventListener("pagehide", () => remember(NAME, JSON.stringify([...drafts])));

/** An object to write the draft in. */
export function draftOf(key) {
  if (!drafts.has(key)) drafts.set(key, {});
  const untouched = [...drafts.keys()].find((old) => old !== key && !drafts.get(old).mode);
  if (drafts.size > MOST) drafts.delete(untouched ?? drafts.keys().next().value);
  return drafts.get(key);
}

export const dropDraft = (key) => drafts.delete(key);

export function dropDraftsOf(runId) {
  for (const key of drafts.keys()) if (key.startsWith(`${runId} `)) drafts.delete(key);
}

export function dropDrafts() {
  drafts.clear();
  remember(NAME, null);
}
