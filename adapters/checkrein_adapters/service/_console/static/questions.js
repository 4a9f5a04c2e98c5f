// What a run has asked of people, and what the store says came of it.

import { get } from "./api.js";
import { argumentList } from "./arguments.js";
import { clipped, h, refill } from "./dom.js";
import { person } from "./entries.js";
import { clock, moment } from "./format.js";
import { DONE, poll } from "./poll.js";
import { label } from "./reasons.js";
import { visibleJson } from "./text.js";

// Only a call that is known to have succeeded is green.
const FATES = {
  held: ["Held until no other call of this run waits.", "plain"],
  starting: ["It has not started yet.", "plain"],
  running: ["It has started, and has no result yet.", "tool"],
  ok: ["It ran.", "good"],
  failed: ["It failed.", "bad"],
  unknown: ["It is unknown whether it took effect.", "warn"],
  not_run: ["It did not run.", "warn"],
  expired: ["It did not run.", "warn"],
  asked_again: ["It did not run, and was asked about again.", "warn"],
  edit_refused: ["It did not run, and was asked about again.", "bad"],
};
const FATES_OF_INPUTS = {
  ...FATES,
  starting: ["The run has not taken it up yet.", "plain"],
  ok: ["It became the call's result.", "good"],
  not_run: ["The model got no answer.", "warn"],
  expired: ["The model got no answer.", "warn"],
};
const NEWS = /^(approval|input|tool_(started|finished)|run|sub_agent)/;

export const cameBack = ({ fate }) => fate === "asked_again" || fate === "edit_refused";
export const loadQuestions = (runId, signal) =>
  get(`approvals/${encodeURIComponent(runId)}`, signal);
export const bearOnQuestions = (events) => events.some(({ type }) => NEWS.test(type));

/** `changed(questions, ending)` is called until nothing can change. Returns a refresher. */
export function followQuestions(runId, signal, changed, failed) {
  const load = async () => {
    const { questions, ending } = await loadQuestions(runId, signal);
    changed(questions, ending);
    if (ending && !questions.some(({ fate }) => fate === "unknown")) return DONE;
  };
  return poll(signal, load, { failed });
}

/** The words for a call that waits no more: `{verdict, fate, tone, details}`. */
export function account(question, ending) {
  const { call, decision, detail } = question;
  const [fate, tone] = (call.kind === "input" ? FATES_OF_INPUTS : FATES)[question.fate];
  const declined = decision?.approved === false;
  return {
    verdict: verdict(question, ending),
    fate: decision?.by === null ? "The run goes on without an answer." : fate,
    tone: declined ? "bad" : decision?.by === null ? "warn" : tone,
    details: [
      decision?.reason && h("div", h("small", "Reason"), clipped("p", decision.reason)),
      decision?.edited && h("div", h("small", "Edited to"), argumentList(decision.edited)),
      decision?.by && !declined && detail && clipped("pre.quiet", detail),
    ].filter(Boolean),
  };
}

function verdict(question, ending) {
  const { decision, fate } = question;
  if (fate === "expired") return "Expired while it waited";
  if (!decision) return ending ? `The run has ended: ${label(ending)}` : "No longer waiting";
  if (decision.by === null) return "The time is up";
  if (decision.type === "input_received") return `Answered by ${decision.by}`;
  if (fate === "edit_refused") return `The edit by ${person(decision)} was refused`;
  return `${word(question)} by ${person(decision)}`;
}

function word({ decision, fate }) {
  if (fate === "edit_refused") return "Refused edit";
  if (!decision.approved) return "Declined";
  return decision.edited ? "Edited and approved" : "Approved";
}

/** A run's approvals, for its page. Give `heard` its events: it asks only if there are any. */
export function decisionList(runId, signal) {
  const element = h("ul.records");
  let [refresh, shown] = [null, ""];

  function changed(questions, ending) {
    const over = questions.filter((q) => q.call.kind === "approval" && q.fate !== "waiting");
    if (shown === (shown = JSON.stringify(over))) return;
    refill(
      element,
      over.map((question) => record(question, ending)),
    );
  }

  function heard(events) {
    if (refresh && bearOnQuestions(events)) refresh();
    if (events.some(({ type }) => type === "approval_requested"))
      refresh ??= followQuestions(runId, signal, changed);
  }

  return { element, heard };
}

function record(question, ending) {
  const { call, decision } = question;
  const { verdict, fate, tone, details } = account(question, ending);
  const when = decision && h("time.quiet", { title: moment(decision.at) }, clock(decision.at));
  const who = decision ? [" by ", h("strong", person(decision)), " at ", when] : `: ${verdict}`;
  return h(
    "li",
    { "data-tone": tone },
    h("b", decision ? word(question) : "Undecided"),
    h(
      "div",
      h("p", h("code", call.tool), who),
      clipped("pre.quiet", visibleJson(call.arguments)),
      h("p.fate", fate),
      details,
    ),
  );
}
