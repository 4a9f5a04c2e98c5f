// A run's events as a list that grows. Only the console writes in its left margin.

import { fill, h } from "./dom.js";
import { describe } from "./entries.js";
import { count, elapsed, moment } from "./format.js";

const UNFOLDED = 1000;
const STREAMED_CHARS = 4000;
const CLOSES_A_REPLY = new Set(["model_replied", "model_failed", "run_stopped", "run_recovered"]);

/** It shows the first entry and the last `tail`, and those between on request. */
export function timeline(tail) {
  const list = h("ol.timeline", h("li.quiet", "Loading…"));
  const folded = [];
  const unfold = h("button.link", { onclick: showEarlier });
  const fold = h("li.fold", unfold);
  let origin = null;
  let last = null;
  let reply = null;

  function add(events) {
    for (const event of events) {
      if (origin === null) fill(list);
      origin ??= event.at;
      if (event.type === "model_called" || event.type === "text_delta") streamed(event);
      else append(event);
    }
    if (list.children.length > tail + 2 && !fold.isConnected) list.firstChild.after(fold);
    for (let extra = list.children.length - tail - 2; extra > 0; extra--) {
      folded.push(list.removeChild(fold.nextSibling));
    }
    fill(unfold, `Show ${count(Math.min(folded.length, UNFOLDED), "earlier step")}`);
  }

  function append(event) {
    if (CLOSES_A_REPLY.has(event.type)) closeReply();
    const entry = describe(event, last);
    if (!entry) return;
    list.append(item(event.at, entry));
    last = event;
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
    reply.text = (reply.text + (event.text ?? "")).slice(-STREAMED_CHARS);
    fill(reply.content, reply.text || h("span.quiet", "Waiting for its reply"));
  }

  function closeReply() {
    reply?.element.remove();
    reply = null;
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
