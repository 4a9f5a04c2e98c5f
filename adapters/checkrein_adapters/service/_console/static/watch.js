// Following one run: its state by polling, and its events by a stream.

import { get, runPath } from "./api.js";
import { placeholder } from "./dom.js";
import { dropDraftsOf } from "./drafts.js";
import { DONE, isFinal, poll } from "./poll.js";
import { isOver } from "./reasons.js";
import { stream } from "./stream.js";

const ENDED_MS = 5000;

/** `absent` gets what to show if the run cannot be read. Returns a function that refreshes it. */
export function watch(runId, signal, { changed, heard, absent }) {
  const load = async () => {
    const run = await get(runPath(runId), signal);
    changed(run);
    if (!isOver(run)) return;
    // It can still be erased, and then its text must leave the screen.
    poll(signal, () => get(runPath(runId), signal), { failed: ifFinal, every: ENDED_MS });
    return DONE;
  };
  const ifFinal = (error) => isFinal(error) && failed(error);
  const failed = (error) => {
    if (error.status !== 404)
      return absent(placeholder("The run could not be loaded", error.message));
    dropDraftsOf(runId);
    absent(
      placeholder("There is no such run", "It may have been pruned or erased, or be another's."),
    );
  };
  const refresh = poll(signal, load, { failed });
  stream(runId, signal, { heard, stopped: refresh });
  return refresh;
}
