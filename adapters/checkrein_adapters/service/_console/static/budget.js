// What a run has used of its budget.

import { h } from "./dom.js";
import { compact, span } from "./format.js";

const LIMITS = [
  ["turns", "Turns", compact],
  ["tool_calls", "Calls", compact],
  ["tokens", "Tokens", compact],
  ["cost", "Cost", compact],
  ["seconds", "Time", span],
];
const NEARLY = 0.8;
const OF_A_MODEL = ["turns", "tokens"];

/** A gauge for each limit. Without a `budget`, they show only what was used. */
export function gauges({ usage, budget, tool }) {
  if (!usage) return null;
  return LIMITS.map(([key, name, show]) => {
    if (tool && OF_A_MODEL.includes(key)) return h(".gauge");
    const [used, limit] = [usage[key] ?? 0, budget?.[key] ?? null];
    const about = key === "tokens" && usage.estimated ? "~" : "";
    const allowed = limit === null ? "" : ` / ${show(limit)}`;
    const bar = { value: used, max: limit, class: used >= limit * NEARLY && "nearly" };
    return h(
      ".gauge",
      h("small", name),
      h("span", about, show(used), h("span.quiet", allowed)),
      limit > 0 && h("progress", { ...bar, "aria-hidden": "true" }),
    );
  });
}
