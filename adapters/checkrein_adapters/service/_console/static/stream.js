// A run's events, live. It uses `fetch`, because `EventSource` cannot send a token.

import { request, runPath, withQuery } from "./api.js";
import { parseReply } from "./exact.js";
import { trouble } from "./notices.js";
import { isFinal, rest, visible } from "./poll.js";

const RETRY_MS = 2000;
const SILENCE_MS = 60_000;

/** Give `heard` the events in batches, each numbered one once, and call `stopped` at each stop. */
export async function stream(runId, signal, { heard, stopped }) {
  let [after, ended] = [null, false];
  while (!ended && (await visible(signal))) {
    // A browser has few connections to a host, so a hidden tab gives up its own.
    const link = new AbortController();
    const drop = () => link.abort();
    document.addEventListener("visibilitychange", drop, { signal: link.signal });
    try {
      const path = withQuery(`${runPath(runId)}/events`, { after });
      const response = await request(path, { signal: AbortSignal.any([signal, link.signal]) });
      trouble(heard, null);
      for await (const frames of batches(response, drop)) {
        after = frames.findLast((frame) => frame.id)?.id ?? after;
        ended = frames.some((frame) => frame.event === "end");
        heard(frames.filter((f) => f.data && !f.event).map((frame) => parseReply(frame.data)));
        if (frames.some((frame) => frame.event)) stopped();
        if (ended) break;
      }
    } catch (error) {
      if (signal.aborted || isFinal(error)) break;
      const why = error.status ? error.message : "The connection was lost.";
      if (!link.signal.aborted) trouble(heard, `${why} The timeline may be behind. Trying again…`);
    } finally {
      drop();
    }
    if (!ended) await rest(RETRY_MS, signal);
  }
  trouble(heard, null);
}

async function* batches(response, silent) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  while (true) {
    const watchdog = setTimeout(silent, SILENCE_MS);
    const { done, value } = await reader.read().finally(() => clearTimeout(watchdog));
    if (done) return;
    const frames = (unread + value).split("\n\n");
    unread = frames.pop();
    yield frames.map(fields);
  }
}

function fields(frame) {
  const lines = frame.split("\n").map((line) => /^(id|event|data): ?(.*)/s.exec(line));
  return Object.fromEntries(lines.filter(Boolean).map(([, name, value]) => [name, value]));
}
