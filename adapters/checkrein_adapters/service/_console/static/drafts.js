// What one person has typed or sent about each waiting call. It outlasts a view, and a reload.

import { remember, remembered, session } from "./session.js";

const NAME = "drafts 2";
const MOST = 50;
const kept = JSON.parse(remembered(NAME));
const drafts = new Map(kept?.drafts);
let author = kept?.author;

addEventListener("pagehide", () => {
  const used = [...drafts].filter(([, draft]) => draft.mode || draft.sent);
  remember(NAME, JSON.stringify({ author, drafts: used.slice(-MOST) }));
});

// A call that was approved may then wait for input, under the same id.
export const keyOf = ({ kind, id }) => `${kind} ${id}`;

/** An object to write the draft in. */
export function draftOf(runId, call) {
  const key = `${runId} ${keyOf(call)}`;
  if (!own().has(key)) drafts.set(key, {});
  return drafts.get(key);
}

export const allDrafts = () => [...own().values()];

export function dropDraftsOf(runId) {
  for (const key of drafts.keys()) if (key.startsWith(`${runId} `)) drafts.delete(key);
}

export function dropDrafts() {
  drafts.clear();
  remember(NAME, null);
}

/** However another person came to be signed in, they get none of the last one's drafts. */
function own() {
  const { name, owner } = session.identity;
  const me = JSON.stringify([name, owner]);
  if (author !== me) dropDrafts();
  author = me;
  return drafts;
}
