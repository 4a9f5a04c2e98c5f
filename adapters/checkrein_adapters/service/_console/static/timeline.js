// A run's events as a list that grows. Only the console writes in its left margin.

import { fill, h } from "./dom.js";
import { describe } from "./entries.js";
import { count, elapsed, moment } from "./format.js";

const UNFOLDED = 1000;
const STREAMED_CHARS = 4000;
const CLOSES_A_REPLY = new Set(["model_replied", "model_failed", "run_stopped", "run_recovered"]);

const innermost = (event) => (event.type === "sub_agent_event" ? innermost(event.event) : event);

/** It shows the first entry and the last `tail`, and those between on request. */
export function timeline(tail) {
  const list = h("ol.timeline", h("li.quiet", "Loading…"));
  const folded = [];
  const unfold = h("button.link", { onclick: showEarlier });
  const fold = h("li.fold", unfold);
  let origin = null;
  let last = null;
  let reply = null;
  let thought = null;
  const progress = new Map();
  const unshown = new Map();

  function add(events) {
    for (const event of events) {
      if (origin === null) fill(list);
      origin ??= event.at;
      if (event.type === "model_called" || innermost(event).type === "text_delta") streamed(event);
      else if (event.type === "reasoning_delta") reasoned(event);
      else if (innermost(event).type === "tool_progress") progressed(event);
      else append(event);
    }
    if (list.children.length > tail + 2 && !fold.parentNode) list.firstChild.after(fold);
    for (let extra = list.children.length - tail - 2; extra > 0; extra--) {
      folded.push(list.removeChild(fold.nextSibling));
    }
    fill(unfold, `Show ${count(Math.min(folded.length, UNFOLDED), "earlier step")}`);
  }

  function append(event) {
    if (CLOSES_A_REPLY.has(innermost(event).type)) closeReply();
    closeProgress(event);
    const entry = describe(event, last, unshown);
    noteCalls(innermost(event));
    if (!entry) return;
    list.append(item(event.at, entry));
    last = event;
  }

  /** A call that is refused never starts, so only its request has its arguments. */
  function noteCalls(event) {
    for (const call of event.calls ?? [event.call]) if (call) unshown.set(call.id, call.arguments);
    if (event.arguments || event.type === "tool_finished") unshown.delete(event.call_id);
  }

  /** The reply so far. The event that closes it has the whole text. */
  function streamed(event) {
    if (event.type === "model_called") closeReply();
    if (!reply) {
      const content = h("p.streaming");
      const element = item(event.at, { title: "Model", tone: "model", content, agents: [] });
      reply = { element, content, text: "" };
      list.append(element);
    }
    reply.text = (reply.text + (innermost(event).text ?? "")).slice(-STREAMED_CHARS);
    fill(reply.content, reply.text || h("span.quiet", "Waiting for its reply"));
  }

  function closeReply() {
    reply?.element.remove();
    reply = thought = null;
  }

  /** The ledger has no reasoning, so this stays only until the page is left. */
  function reasoned(event) {
    if (!thought) {
      thought = { content: h("p"), text: "" };
      const entry = { title: "Thinking", tone: "quiet", content: thought.content, agents: [] };
      const element = item(event.at, entry);
      if (reply) reply.element.before(element);
      else list.append(element);
    }
    thought.text = (thought.text + event.text).slice(-STREAMED_CHARS);
    fill(thought.content, thought.text);
  }

  /** Each running call shows its latest report. */
  function progressed(event) {
    const { call_id } = innermost(event);
    const element = item(event.at, describe(event));
    const earlier = progress.get(call_id);
    if (earlier?.parentNode) earlier.replaceWith(element);
    else list.append(element);
    progress.set(call_id, element);
  }

  function closeProgress(event) {
    const { type, call_id } = innermost(event);
    const closesAll = event.type === "run_stopped" || event.type === "run_recovered";
    for (const [id, element] of progress) {
      if (closesAll || (type === "tool_finished" && id === call_id)) {
        element.remove();
        progress.delete(id);
      }
    }
  }

  function item(at, { title, tone, content, agents }) {
    return h(
      agents.length ? "li.nested" : "li",
      { "data-tone": tone },
      h("time", { title: moment(at) }, elapsed(at - origin)),
      h("b", title),
      h("div", agents.length > 0 && h("small.path", agents.join(" › ")), content),
    );
  }

  function showEarlier() {
    const earlier = folded.splice(-UNFOLDED);
    tail += earlier.length;
    fold.after(...earlier);
    if (folded.length) return add([]);
    tail = Infinity;
    fold.remove();
  }

  return { element: list, add };
}
