// What each state of a run is called, and what a person should make of it.

import { now } from "./api.js";
import { h } from "./dom.js";
import { span } from "./format.js";

export const STOPS = new Map([
  ["completed", ["Completed", "It ran to its end."]],
  ["cancelled", ["Cancelled", "It was stopped before it had finished."]],
  [
    "escalated_to_person",
    ["Escalated", "Declined, expired or handed over. A person takes it from here."],
  ],
  [
    "budget_exhausted",
    ["Out of budget", "A limit ran out. Read the timeline before trying again."],
  ],
  ["loop_detected", ["Looping", "The model made the same call again after a nudge."]],
  ["policy_denied", ["Denied by policy", "The agent asked for something forbidden."]],
  [
    "effect_already_applied",
    ["Already applied", "The model insisted on an effect that is already done."],
  ],
  ["effect_unknown", ["Effect unknown", "It could not tell whether an effect had happened."]],
  ["tool_failed", ["Tool failed", "A tool kept failing. Check the integration."]],
  [
    "model_failed",
    ["Model failed", "The provider's errors or unusable replies outlasted the retries."],
  ],
  ["crashed", ["Crashed", "A hook, the store or the host failed."]],
]);

const OTHERS = new Map([
  ["running", ["Running", ""]],
  ["stopping", ["Stopping", "It was asked to stop, and waits for what is in flight."]],
  ["expired", ["Expired", "Nobody decided or answered in time."]],
  ["settled", ["Effect settled", "It ended at an unknown effect, which has since been settled."]],
  ["queued", ["Queued", "It waits for a worker with room."]],
  [
    "lost",
    ["Host lost", "Nothing is running it. A host that has its agent and room will take it over."],
  ],
  ["awaiting_approval", ["Waiting", "A call waits for a person."]],
  ["awaiting_input", ["Needs input", "A call waits for an answer, a job or a timer."]],
]);

const find = (state) => STOPS.get(state) ?? OTHERS.get(state) ?? [state.replaceAll("_", " "), ""];

export const label = (state) => find(state)[0];
export const meaning = (state) => find(state)[1];
export const titleOf = (run) => (run.tool ? `Call to ${run.tool}` : run.prompt || run.run_id);
export const isOver = (run) => run.status !== "running" && run.status !== "paused";

export function stateOf(run) {
  if (run.status === "expired") return "expired";
  if (run.reason === "effect_unknown" && run.settled_effects && !run.unknown_effects)
    return "settled";
  return run.reason ?? (OTHERS.has(run.host) ? run.host : run.stopping ? "stopping" : run.status);
}

/** A running run's step, and how long it has taken. */
export function doing({ kind, name, agents, since }) {
  const step = { model: "a model call", other: "between steps" }[kind] ?? name;
  const where = [...agents, step].join(" › ");
  return `${span(now() - since)} ${kind === "other" && !agents.length ? "" : "in "}${where}`;
}

export function badge(state, limit) {
  const which = limit && `: ${limit.replaceAll("_", " ")}`;
  return h("span.badge", { "data-state": state }, label(state), which);
}
