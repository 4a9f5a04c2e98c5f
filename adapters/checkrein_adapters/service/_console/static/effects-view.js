// The worklist: the effects that ended runs left unknown, whatever their ending.

import { agentChoice } from "./agents.js";
import { get, withQuery } from "./api.js";
import { callLine } from "./arguments.js";
import { clipped, fill, h, placeholder, refill } from "./dom.js";
import { moment, shortId } from "./format.js";
import { go, link } from "./links.js";
import { poll } from "./poll.js";
import { settleButton } from "./settle.js";

export function effectsView({ agent, page }, signal) {
  const [panel, pager] = [h(".panel", placeholder("Loading…")), h(".pager")];
  const failed = (error) => fill(panel, placeholder("The list could not be loaded", error.message));
  const refresh = poll(signal, load, { failed });

  async function load() {
    const { effects, next } = await get(withQuery("unsettled", { agent, cursor: page }), signal);
    const none = page
      ? placeholder("Nothing older")
      : placeholder("No effect is unknown", "One that a run could not confirm would appear here.");
    refill(panel, effects.length ? h("ul.rows", effects.map(row)) : none);
    refill(
      pager,
      page && h("a.button", { href: link("effects", { agent }) }, "Newest"),
      next && h("a.button", { href: link("effects", { agent, page: next }) }, "Older"),
    );
  }

  function row(effect) {
    const { run_id: id, agent, owner, started_at: at } = effect;
    const run = h("a", { href: link("run", { id }) }, `Run ${shortId(id)}`);
    return h(
      "li.item",
      h(
        "div",
        clipped("pre", callLine(effect.tool, effect.arguments)),
        h("small", run, ["", agent, owner, moment(at)].filter((part) => part !== null).join(" · ")),
      ),
      h(".actions", settleButton(id, effect, refresh)),
    );
  }

  const choice = agentChoice(agent, (agent) => go("effects", { agent }));
  const toolbar = h(".toolbar", h("h1", "Unknown effects"), choice, pager);
  return { title: "Unknown effects", element: h("div", toolbar, panel) };
}
