// One run: first how it stands and who decided what, then every step.

import { refreshAgents } from "./agents.js";
import { callLine } from "./arguments.js";
import { gauges } from "./budget.js";
import { clipped, facts, fill, h, placeholder, refill } from "./dom.js";
import { stopRequest } from "./entries.js";
import { clock, moment } from "./format.js";
import { link } from "./links.js";
import { decisionList } from "./questions.js";
import { badge, meaning, stateOf } from "./reasons.js";
import { stopButton } from "./stop.js";
import { visibleJson } from "./text.js";
import { timeline } from "./timeline.js";
import { watch } from "./watch.js";

const ELSEWHERE = "It runs on another host, so its figures are a moment behind.";
const EFFECT_TONES = { applied: "good", failed: "bad", unknown: "warn" };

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
    refill(title, run.prompt || id);
    refill(verdict, explanation(run));
    refill(used, run.usage && gauges(run.usage, run.budget));
    refill(effects, run.outcome?.effects.map(effect));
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
    run.host === "other" && h("p.quiet", ELSEWHERE),
    abandoned.length > 0 &&
      h("p.caution", `Still running when the run ended: ${abandoned.join(", ")}`),
    answer && clipped("blockquote", answer),
    pending.length > 0 &&
      h("a.button.solid", { href: link("approvals", { run: run.run_id }) }, "Review"),
  ];
}

function identity(run) {
  return facts(
    ["Agent", run.agent],
    ["Answered by", run.outcome?.agent !== run.agent && run.outcome?.agent],
    ["Owner", run.owner],
    ["Started by", run.requester],
    ["Conversation", run.conversation],
    ["Started", moment(run.started_at)],
    ["Expires", run.status === "paused" && run.expires_at && moment(run.expires_at)],
    ["Id", h("code", run.run_id)],
  );
}

function effect({ status, tool, call_id, arguments: values }) {
  const id = status === "unknown" && h("small", "To settle it, name the call ", h("code", call_id));
  return record(status, EFFECT_TONES[status], clipped("pre", callLine(tool, values)), id);
}

function stopRecord(e) {
  const when = h("time.quiet", { title: moment(e.at) }, ` at ${clock(e.at)}`);
  return record("stop", "warn", h("p", stopRequest(e), when));
}

function record(word, tone, ...content) {
  return h("li", { "data-tone": tone }, h("b", word), h("div", content));
}
