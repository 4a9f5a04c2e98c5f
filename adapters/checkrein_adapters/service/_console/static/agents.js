// The service's agents and their counts, which every view shares.

import { get } from "./api.js";
import { h, refill } from "./dom.js";
import { number } from "./format.js";
import { menu } from "./links.js";
import { poll } from "./poll.js";
import { may } from "./session.js";
import { confirmStopAll } from "./stop.js";

const changes = new EventTarget();
let agents = [];
export let refreshAgents = () => {};

/** Resolves once they are known, so that no view has to make room for them later. */
export function followAgents(signal, changed) {
  return new Promise((known) => {
    const load = async () => {
      ({ agents } = await get("agents", signal));
      changes.dispatchEvent(new Event("change"));
      changed(agents);
      known();
    };
    refreshAgents = poll(signal, load, { unseen: true }); // the tab's title has the count
  });
}

export function agentCards(signal, stopped) {
  return h(
    ".agents",
    agents.map((agent) => card(agent, signal, stopped)),
  );
}

export function agentChoice(chosen, choose) {
  const names = new Set([...agents.map((agent) => agent.name), chosen].filter(Boolean));
  const options = [["", "All agents"], ...[...names].map((name) => [name, name])];
  return menu("Agent", options, chosen, choose);
}

function card(agent, signal, stopped) {
  const [running, paused] = [h("strong"), h("strong")];
  const button = h("button.danger", { onclick: ask }, "Stop all…");
  if (!may("operate")) button.title = "Stopping all runs needs the operate role.";

  function ask() {
    if (button.ariaDisabled === "true") return;
    confirmStopAll(agent, () => (refreshAgents(), stopped()));
  }

  function draw() {
    agent = agents.find(({ name }) => name === agent.name) ?? { ...agent, running: 0, paused: 0 };
    refill(running, number(agent.running));
    refill(paused, number(agent.paused));
    button.ariaDisabled = !may("operate") || agent.running + agent.paused === 0;
  }

  changes.addEventListener("change", draw, { signal });
  draw();
  return h(
    "section.panel.agent",
    { "aria-label": agent.name },
    h("h2.line", agent.name, " ", h("small", agent.model)),
    h("p", running, h("small", "running")),
    h("p", paused, h("small", "waiting")),
    button,
  );
}
