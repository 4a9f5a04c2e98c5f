// Following one run: its state by polling, and its events by a stream.

import { get, runPath } from "./api.js";
import { placeholder } from "./dom.js";
import { DONE, poll } from "./poll.js";
import { isOver } from "./reasons.js";
import { stream } from "./stream.js";

/** `absent` gets what to show if the run cannot be read. Returns a function that refreshes it. */
export function watch(runId, signal, { changed, heard, absent }) {
  const load = async () => {
    const run = await get(runPath(runId), signal);
    changed(run);
    if (isOver(run)) return DONE;
  };
  const failed = (error) =>
    absent(
      error.status === 404
        ? placeholder("There is no such run", "It may have been pruned, or be another owner's.")
        : placeholder("The run could not be loaded", error.message),
    );
  const refresh = poll(signal, load, { failed });
  stream(runId, signal, { heard, stopped: refresh });
  return refresh;
}
