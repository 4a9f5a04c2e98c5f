// The service's agents and their counts, which every view shares.

import { get } from "./api.js";
import { h, onlyIf, refill } from "./dom.js";
import { number } from "./format.js";
import { confirmHalt, withHalts } from "./halts.js";
import { menu } from "./links.js";
import { poll } from "./poll.js";
import { may, session } from "./session.js";
import { confirmStopAll } from "./stop.js";

const changes = new EventTarget();
let agents = [];
export let refreshAgents = () => {};
export const knownAgents = () => agents;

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
  const [running, paused, starts, state] = [h("strong"), h("strong"), h("strong"), h("b.alarm")];
  const done = () => (refreshAgents(), stopped());
  const needsRole = (action) => onlyIf(may("operate"), "This needs the operate role.", action);
  const isIdle = () => agent.running + agent.paused === 0;
  const stop = needsRole(() => isIdle() || confirmStopAll(agent, done));
  const halt = needsRole(() => confirmHalt(agents, agent.name, done));
  const stopAll = h("button.danger", stop, "Stop all…");

  function draw() {
    const gone = { ...agent, running: 0, paused: 0, starts_per_minute: 0 };
    agent = agents.find(({ name }) => name === agent.name) ?? gone;
    refill(running, number(agent.running));
    refill(paused, number(agent.paused));
    refill(starts, number(agent.starts_per_minute));
    stopAll.ariaDisabled = !may("operate") || isIdle();
  }

  /** Whether it stops all that this card counts. */
  const stops = ({ agent: name, owner, tool }) =>
    !tool && (name ?? agent.name) === agent.name && !(owner && session.identity.every_owner);

  changes.addEventListener("change", draw, { signal });
  withHalts(signal, (halts) => refill(state, halts?.some(stops) && "Halted "));
  draw();
  return h(
    "section.panel.agent",
    { "aria-label": agent.name },
    h("h2.line", agent.name, " ", state, h("small", agent.model !== "none" && agent.model)),
    h("p", running, h("small", "running")),
    h("p", paused, h("small", "waiting")),
    h("p", { title: "Runs that started in the last minute" }, starts, h("small", "starts/min")),
    h(".actions", stopAll, h("button.danger", halt, "Halt…")),
  );
}
