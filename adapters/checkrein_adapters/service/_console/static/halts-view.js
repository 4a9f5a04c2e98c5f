// The halts in force.

import { knownAgents } from "./agents.js";
import { clipped, h, onlyIf, placeholder, refill } from "./dom.js";
import { moment } from "./format.js";
import { confirmHalt, confirmLift, scope, withHalts } from "./halts.js";
import { may, session } from "./session.js";

export function haltsView(_, signal) {
  const panel = h(".panel");
  withHalts(signal, (halts) => {
    if (halts?.length) return refill(panel, h("ul.rows", halts.map(row)));
    const none = ["Nothing is halted", "A halt keeps an agent, an owner or a tool stopped."];
    refill(panel, halts ? placeholder(...none) : placeholder("Loading…"));
  });
  const make = onlyIf(may("operate"), "Halting needs the operate role.", () =>
    confirmHalt(knownAgents()),
  );
  const toolbar = h(".toolbar", h("h1", "Halts"), h("button.danger", make, "Halt…"));
  return { title: "Halts", element: h("div", toolbar, panel) };
}

function row(halt) {
  const isOurs = halt.owner !== null || session.identity.every_owner;
  const needs = isOurs ? "the operate role" : "an operator of every owner";
  const lift = onlyIf(may("operate") && isOurs, `Lifting it needs ${needs}.`, () =>
    confirmLift(halt),
  );
  return h(
    "li.item",
    h(
      "div",
      h(
        "p",
        h(
          "strong",
          scope(halt).replace(/^./, (first) => first.toUpperCase()),
        ),
      ),
      halt.reason && clipped("p", halt.reason),
      h("small", `By ${halt.by} · ${moment(halt.at)} · `, h("code", halt.id)),
    ),
    h(".actions", h("button", lift, "Lift…")),
  );
}
