// One run: first how it stands and who decided what, then every step.

import { refreshAgents } from "./agents.js";
import { callLine } from "./arguments.js";
import { gauges } from "./budget.js";
import { clipped, facts, fill, h, placeholder, refill } from "./dom.js";
import { stopRequest } from "./entries.js";
import { clock, count, moment } from "./format.js";
import { haltOn } from "./halts.js";
import { link } from "./links.js";
import { decisionList } from "./questions.js";
import { badge, doing, isOver, meaning, stateOf, titleOf } from "./reasons.js";
import { settleButton } from "./settle.js";
import { stopButton } from "./stop.js";
import { visibleJson } from "./text.js";
import { timeline } from "./timeline.js";
import { watch } from "./watch.js";

const ELSEWHERE = "It runs on another host, so its figures are a moment behind.";
const DIGEST = "Of the agent's instructions and tools, as they were when the run started";
const EFFECT_TONES = { applied: "good", failed: "bad" };

export function runView({ id = "" }, signal) {
  const [title, about, verdict, used] = [
    h("h1"),
    h("div"),
    h("section.panel.padded.verdict"),
    h(".gauges"),
  ];
  const [stops, effects] = [h("ul.records"), h("ul.records")];
  const decisions = decisionList(id, signal);
  const steps = timeline(500);
  const stop = stopButton(id, () => (refresh(), refreshAgents()));
  const page = h(
    "div",
    h(".heading", title, stop.element),
    h(
      ".columns",
      h(
        ".stack",
        verdict,
        section("Decisions", [decisions.element, stops]),
        section("Effects", effects),
      ),
      h(".stack.aside", section("Budget", used), section("Run", about)),
      h(".stack", section("Timeline", steps.element)),
    ),
  );
  const element = h("div", placeholder("Loading…"));
  const absent = (why) => fill(element, why);
  const refresh = watch(id, signal, { changed, heard, absent });

  function changed(run) {
    if (!page.isConnected) fill(element, page);
    refill(title, titleOf(run));
    refill(verdict, explanation(run));
    refill(used, gauges(run));
    refill(effects, effectsOf(run, refresh));
    refill(about, identity(run));
    stop.update(run);
  }

  function heard(events) {
    steps.add(events);
    decisions.heard(events);
    stops.append(...events.filter(({ type }) => type === "cancel_requested").map(stopRecord));
  }

  return { title: "Run", element };
}

function section(title, content) {
  return h("section.panel.padded", { "aria-label": title }, h("h2", title), content);
}

function explanation(run) {
  const { detail, output, pending = [], abandoned = [] } = run.outcome ?? {};
  const state = stateOf(run);
  const answer = typeof output === "string" ? output : output != null && visibleJson(output, 2);
  return [
    h("h2", badge(state, run.limit)),
    detail && clipped("p", detail),
    meaning(state) && h("p.quiet", meaning(state)),
    run.step && run.host !== "queued" && h("p", doing(run.step)),
    run.unknown_effects > 0 &&
      h("p.caution", `It left ${count(run.unknown_effects, "unknown effect")} to settle, below.`),
    run.host === "other" && h("p.quiet", ELSEWHERE),
    abandoned.length > 0 &&
      h("p.caution", `Still running when the run ended: ${abandoned.join(", ")}`),
    answer && clipped("blockquote", answer),
    pending.length > 0 &&
      h("a.button.solid", { href: link("approvals", { run: run.run_id }) }, "Review"),
  ];
}

function identity(run) {
  const expires = run.status === "paused" && run.expires_at;
  return facts(
    ["Agent", run.agent],
    ["Answered by", run.outcome?.agent !== run.agent && run.outcome?.agent],
    ["Digest", run.agent_digest && h("code", { title: DIGEST }, run.agent_digest)],
    ["Owner", run.owner],
    ["Started by", run.requester],
    ["Reference", run.reference],
    ["Conversation", run.conversation],
    ["Started", moment(run.started_at)],
    ["Expires", expires && (haltOn(run) ? "Not while it is halted" : moment(expires))],
    ["Id", h("code", run.run_id)],
  );
}

function effectsOf(run, settled) {
  const effects = run.outcome?.effects ?? run.effects_so_far;
  const none = isOver(run) ? "Nothing was changed: the run began no effect." : "None so far.";
  if (!effects.length) return h("li.none", none);
  return effects.map((effect) => {
    const call = clipped("pre", callLine(effect.tool, effect.arguments));
    if (effect.status !== "unknown")
      return record(effect.status, EFFECT_TONES[effect.status], call);
    if (!isOver(run)) return record("begun", "warn", call, h("small", "It has no result yet."));
    return record("unknown", "warn", call, settleButton(run.run_id, effect, settled));
  });
}

function stopRecord(e) {
  const when = h("time.quiet", { title: moment(e.at) }, ` at ${clock(e.at)}`);
  return record("stop", "warn", h("p", stopRequest(e), when));
}

function record(word, tone, ...content) {
  return h("li", { "data-tone": tone }, h("b", word), h("div", content));
}
