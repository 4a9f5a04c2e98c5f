// One run under review: a card for each call that waits, above the steps that led to it.
// Cards are only ever added below, so nothing that happens elsewhere moves a button.

import { now } from "./api.js";
import { decisionCard } from "./decision.js";
import { fill, h, placeholder, refill } from "./dom.js";
import { person } from "./entries.js";
import { span } from "./format.js";
import { link } from "./links.js";
import { isOver, label } from "./reasons.js";
import { timeline } from "./timeline.js";
import { watch } from "./watch.js";

// A call that was approved may then wait for input, under the same id.
const keyOf = ({ kind, id }) => `${kind} ${id}`;

/** The key of the card that an event closes, and the words that it closes with. */
function endingOf(e) {
  if (e.type === "input_received") {
    const ending = e.by === null ? ["The time is up", "warn"] : [`Answered by ${e.by}`, "good"];
    return [keyOf({ kind: "input", id: e.call_id }), ending];
  }
  if (e.type !== "approval_decided") return null;
  const word = e.approved ? (e.edited ? "Edited and approved" : "Approved") : "Declined";
  const ending = [`${word} by ${person(e)}`, e.approved ? "good" : "bad"];
  return [keyOf({ kind: "approval", id: e.call_id }), ending];
}

export function review(runId, signal, { next, decided }) {
  const cards = new Map();
  const endings = new Map();
  const [title, about, calls] = [h("h2.line"), h("small.line"), h(".stack")];
  const onward = h("button", { onclick: next }, "Next");
  const steps = timeline(14);
  const whole = h("a", { href: link("run", { id: runId }) }, "Open the run");
  const content = [
    h(".heading", h(".what", title, about), onward),
    calls,
    h("section.panel.padded", h(".heading", h("h2", "What led to this"), whole), steps.element),
  ];
  const back = h("a.back", { href: link("approvals") }, "‹ All approvals");
  const element = h("article.stack", { tabindex: -1 }, back, placeholder("Loading…"));
  const absent = (why) => fill(element, back, why);
  const refresh = watch(runId, signal, { changed, heard, absent });

  function changed(run) {
    if (!calls.isConnected) fill(element, back, content);
    const expiry =
      run.status === "paused" && run.expires_at && `expires in ${span(run.expires_at - now())}`;
    const requester = run.requester && `started by ${run.requester}`;
    refill(title, run.prompt || runId);
    refill(
      about,
      [run.agent, run.owner && `for ${run.owner}`, requester, expiry].filter(Boolean).join(" · "),
    );
    const pending = run.outcome?.pending ?? [];
    for (const call of pending.filter((call) => !cards.has(keyOf(call)))) {
      if (!cards.size) fill(calls);
      cards.set(keyOf(call), decisionCard(runId, call, done));
      calls.append(cards.get(keyOf(call)).element);
    }
    if (!cards.size)
      refill(
        calls,
        h(".panel", placeholder("Nothing waits in this run", label(run.reason ?? run.status))),
      );
    for (const [key, card] of cards) {
      if (endings.has(key)) card.close(...endings.get(key));
      else if (isOver(run)) card.close(`The run has ended: ${label(run.reason)}`, "warn");
      else if (run.outcome && !pending.some((call) => keyOf(call) === key))
        card.close("No longer waiting", "warn");
    }
  }

  function heard(events) {
    steps.add(events);
    for (const [key, ending] of events.map(endingOf).filter(Boolean)) {
      endings.set(key, ending);
      cards.get(key)?.close(...ending);
    }
  }

  function done(call, ending) {
    const key = keyOf(call);
    if (!endings.has(key)) endings.set(key, ending);
    cards.get(key).close(...endings.get(key));
    ([...cards.values()].find((card) => card.isOpen())?.element ?? onward).focus();
    refresh();
    decided();
  }

  return element;
}
