// One run under review: a card for each call that it asks about, above the steps that led to it.
// Cards are only ever added below, so nothing that happens elsewhere moves a button.

import { now } from "./api.js";
import { decisionCard } from "./decision.js";
import { fill, h, placeholder, refill } from "./dom.js";
import { keyOf } from "./drafts.js";
import { count, span } from "./format.js";
import { haltOn, scope, withHalts } from "./halts.js";
import { link } from "./links.js";
import { bearOnQuestions, followQuestions } from "./questions.js";
import { label, stateOf } from "./reasons.js";
import { touch } from "./steady.js";
import { timeline } from "./timeline.js";
import { watch } from "./watch.js";

const KEPT = "Until that is lifted, this run takes no decision or answer, and does not expire.";
const REFUSED = "If you approve one before that is lifted, it is refused and does not run later.";

/** `list` is the address of the inbox. */
export function review(runId, signal, { list, next, decided }) {
  const cards = new Map();
  const [title, about, calls] = [h("h2.line"), h("small.line"), h(".stack")];
  const warning = h("p.caution.halt-warning", { role: "status" });
  const onward = h("button", { onclick: next }, "Next");
  const steps = timeline(14);
  const whole = h("a", { href: link("run", { id: runId }) }, "Open the run");
  const content = [
    h(".heading", h(".what", title, about), onward),
    calls,
    warning,
    h("section.panel.padded", h(".heading", h("h2", "What led to this"), whole), steps.element),
  ];
  const back = h("a.back", { href: list }, "‹ All approvals");
  const element = h("article.stack", { tabindex: -1 }, back, placeholder("Loading…"));
  const absent = (why) => fill(element, back, why);
  const unread = (error) =>
    cards.size || fill(calls, placeholder("The calls could not be loaded", error.message));
  const refreshRun = watch(runId, signal, { changed, heard, absent });
  const refresh = followQuestions(runId, signal, asked, unread);
  let [all, state, guided, run] = [[], null, null, null];
  withHalts(signal, describe);

  function changed(latest) {
    run = latest;
    if (!calls.isConnected) fill(element, back, content);
    if (state !== (state = stateOf(run))) refresh();
    describe();
  }

  function describe() {
    if (!run) return;
    const waiting = all.filter(({ call, fate }) => fate === "waiting" && call.kind === "approval");
    const halt =
      run.status === "paused" &&
      (haltOn(run) ?? waiting.map(({ call }) => haltOn(run, call.tool)).find(Boolean));
    refill(warning, halt && `${halt.by} has halted ${scope(halt)}. ${halt.tool ? REFUSED : KEPT}`);
    const expires = run.status === "paused" && !haltOn(run) && run.expires_at;
    const expiry = expires && `expires in ${span(expires - now())}`;
    const requester = run.requester && `started by ${run.requester}`;
    refill(title, run.prompt || runId);
    refill(
      about,
      [run.agent, run.owner && `for ${run.owner}`, requester, expiry].filter(Boolean).join(" · "),
    );
  }

  function heard(events) {
    steps.add(events);
    if (bearOnQuestions(events)) refresh();
  }

  function asked(questions, runEnding) {
    all = questions;
    describe();
    if (!all.length) {
      const nothing = placeholder("Nothing waits in this run", state && label(state));
      return refill(calls, h(".panel", nothing));
    }
    const lastAimedAt = all.findLastIndex(isAimedAt);
    add();
    all.forEach((question, index) => {
      const keepsSize = index < lastAimedAt;
      cards.get(keyOf(question.call)).update(question, { all, runEnding, keepsSize });
    });
    guide();
  }

  function isAimedAt({ call, fate }) {
    const card = fate === "waiting" && cards.get(keyOf(call));
    return card && (touch.matches || card.element.matches(":hover"));
  }

  /** On arrival, the calls of earlier turns are folded away. */
  function add() {
    const old = cards.size ? [] : all.filter(({ turn }) => turn < all.at(-1).turn);
    const fold = h("details.earlier", h("summary", count(old.length, "earlier call")));
    if (!cards.size) fill(calls, old.length > 0 && fold);
    for (const question of all.filter(({ call }) => !cards.has(keyOf(call)))) {
      const earlier = all.find(({ call }) => call.id === question.follows);
      const card = decisionCard(runId, question, earlier, sent);
      cards.set(keyOf(question.call), card);
      (old.includes(question) ? fold : calls).append(card.element);
    }
  }

  function sent(card, accepted) {
    guided = accepted ? card : null;
    guide();
    refresh();
    refreshRun();
    decided();
  }

  /** After a decision, the focus goes to what needs the person next, unless they have moved it. */
  function guide() {
    const open = [...cards.values()].filter((card) => card.isOpen()).map((card) => card.element);
    if (document.activeElement !== guided || open.includes(guided)) return;
    if (open.length) {
      (guided = open[0]).focus({ preventScroll: true });
      guided.scrollIntoView({ block: "nearest" });
    } else if (guided !== onward && !all.some(({ fate }) => fate === "starting")) {
      const byKeyboard = guided.matches(":focus-visible");
      (guided = onward).focus({ preventScroll: !byKeyboard });
    }
  }

  return element;
}
