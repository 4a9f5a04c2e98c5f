// Following one run: its state by polling, and its events by a stream.

import { get, runPath } from "./api.js";
import { placeholder } from "./dom.js";
import { dropDraftsOf } from "./drafts.js";
import { poll } from "./poll.js";
import { isOver } from "./reasons.js";
import { stream } from "./stream.js";

const UNREACHABLE = ["", ".", ".."]; // in an address, a browser reads these as folders

/** `absent` gets what to show if the run cannot be read. Returns a function that refreshes it. */
export function watch(runId, signal, { changed, heard, absent }) {
  const settled = new Set();
  let [refresh, settlements] = [() => {}, null];

  // An ended run can still be erased, and have its effects settled.
  async function load() {
    const run = await get(runPath(runId), signal);
    changed(run);
    if (isOver(run) && settlements !== null && run.settled_effects > settlements) {
      const late = (events) => hear(events.filter(isSettlement));
      stream(runId, signal, { heard: late, stopped() {} });
    }
    settlements = run.settled_effects;
  }

  function hear(events) {
    const keyOf = (event) => `${event.at} ${event.call_id}`;
    heard(events.filter((event) => !(isSettlement(event) && settled.has(keyOf(event)))));
    for (const event of events.filter(isSettlement)) settled.add(keyOf(event));
  }

  function failed(error) {
    if (error.status !== 404)
      return absent(placeholder("The run could not be loaded", error.message));
    dropDraftsOf(runId);
    absent(
      placeholder("There is no such run", "It may have been pruned or erased, or be another's."),
    );
  }

  if (UNREACHABLE.includes(runId)) failed({ status: 404 });
  else {
    refresh = poll(signal, load, { failed });
    stream(runId, signal, { heard: hear, stopped: refresh });
  }
  return refresh;
}

const isSettlement = (event) => event.type === "effect_settled";
