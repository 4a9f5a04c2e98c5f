// One event of a run, as an entry of its timeline.

import { callLine } from "./arguments.js";
import { clipped, h } from "./dom.js";
import { count, moment, number } from "./format.js";
import { label } from "./reasons.js";
import { visibleJson } from "./text.js";

const RESULTS = {
  ok: ["Result", "good"],
  failed: ["Failed", "bad"],
  unknown: ["Unknown", "warn"],
  not_run: ["Not run", "warn"],
};

const words = (text) => text && clipped("p", text);
const code = (text) => text && clipped("pre", text);
const aside = (text) => text && h("small", text);
const digest = (e) => aside(e.agent_digest && `Agent digest ${e.agent_digest}`);

export const person = (e) => e.by + (e.roles?.length ? ` (${e.roles.join(", ")})` : "");

// By type: the entry's title, its tone and its content. Nothing, if there is nothing to tell.
// `before` is the event of the entry above, and `unshown` has the calls that no entry has shown.
const ENTRIES = {
  run_started: (e) => [
    "Started",
    "plain",
    e.call ? words(`One call to ${e.call.tool}, with no model.`) : words(e.prompt),
  ],
  run_resumed: (e) => ["Resumed", "plain", words("No call waits any more."), digest(e)],
  run_recovered: (e) => [
    "Recovered",
    "warn",
    words("Its host was lost, and another took over."),
    digest(e),
  ],
  instructed: (e) => ["Instructions", "quiet", words(e.text)],
  told: (e) => ["Told", "plain", words(e.text)],
  notice: (e) => ["Notice", "quiet", words(e.text)],
  compacted: (e) => [
    "Compacted",
    "quiet",
    words(
      e.summarised
        ? `The summary above took the place of ${count(e.summarised, "message")}.`
        : `Cleared or cut ${count(e.cleared, "tool result")}, to fit the model's context.`,
    ),
  ],
  model_called: () => null,
  text_delta: () => null,
  reasoning_delta: () => null,
  model_replied: (e) =>
    e.text.trim() && [
      "Model",
      "model",
      words(e.text),
      aside(e.call_shaped && "This looks like a tool call. It was not run."),
    ],
  model_failed: (e) => ["No reply", "bad", words(e.error)],
  tool_started: (e) => [
    e.attempt > 1 ? "Retry" : e.effect ? "Effect" : "Call",
    "tool",
    code(callLine(e.tool, e.arguments)),
  ],
  tool_progress: (e) => ["Progress", "quiet", aside(e.tool), words(e.text)],
  tool_finished: (e, before, unshown) => [
    ...RESULTS[e.status],
    unshown.has(e.call_id)
      ? code(callLine(e.tool, unshown.get(e.call_id)))
      : aside(!(before?.type === "tool_started" && before.call_id === e.call_id) && e.tool),
    code(e.result),
  ],
  hook_verdict: (e) => ["Hook", "warn", words(`${e.verdict} from ${e.hook}`), aside(e.detail)],
  hook_failed: (e) => ["Hook failed", "bad", words(`${e.hook} ${e.error}`)],
  approval_requested: (e) => [
    "Asked",
    "warn",
    code(callLine(e.tool, e.arguments)),
    aside(e.reason),
    code(e.preview),
  ],
  approval_decided: (e) => [
    ...(e.approved ? [e.edited ? "Edited" : "Approved", "plain"] : ["Declined", "bad"]),
    words(`${e.tool}, by ${person(e)}${e.reason && `: ${e.reason}`}`),
    code(e.edited && `edited to ${visibleJson(e.edited)}`),
  ],
  input_requested: (e) => [
    "Waits",
    "warn",
    words(e.reason || e.tool),
    aside(e.due_at && `until ${moment(e.due_at)}`),
  ],
  input_received: (e) =>
    e.by === null
      ? ["Time up", "warn", words(`No answer came to ${e.tool}.`)]
      : ["Answered", "good", words(`${e.tool}, by ${e.by}`)],
  effect_settled: (e) => [
    "Settled",
    "warn",
    words(`${e.tool} was ${e.applied ? "applied" : "not applied"}, says ${e.by}.`),
  ],
  budget_exceeded: (e) => [
    "Observed",
    "warn",
    words(`The observe-only ${e.limit} limit of ${number(e.allowed)} would stop the run here.`),
  ],
  model_waited: (e) => [
    "Waited",
    "warn",
    words(
      `${e.seconds.toFixed(1)} s ${e.rate_limited ? "after a refusal by" : "for a turn at"} ${e.model}.`,
    ),
  ],
  loop_stalled: (e) => [
    "Stalled",
    "warn",
    words(`${e.name} held the event loop for ${e.seconds.toFixed(1)} s.`),
  ],
  cancel_requested: (e) => ["Stop", "warn", words(stopRequest(e))],
  run_stopped: (e) =>
    ["awaiting_approval", "awaiting_input"].includes(e.reason)
      ? ["Paused", "warn", words(e.detail)]
      : [
          "Ended",
          e.reason === "completed" ? "good" : "warn",
          words(label(e.reason)),
          aside(e.detail),
        ],
};

export function stopRequest(e) {
  return `Requested${e.by && ` by ${e.by}`}${e.reason && `: ${e.reason}`}`;
}

/** `{title, tone, content, agents}`, where `agents` are the sub-agents that lead to the event. */
export function describe(event, before, unshown, agents = []) {
  if (event.type === "sub_agent_event") {
    return describe(event.event, before?.event, unshown, [...agents, event.agent]);
  }
  const { type, at, ...fields } = event;
  const entry = Object.hasOwn(ENTRIES, type)
    ? ENTRIES[type](event, before, unshown)
    : [type.replaceAll("_", " "), "quiet", code(visibleJson(fields))];
  if (!entry) return null;
  const [title, tone, ...content] = entry;
  return { title, tone, content, agents };
}
