// The halts in force, the banner that tells of them, and making and lifting one.

import { get, post } from "./api.js";
import { confirm, reasonField } from "./confirm.js";
import { fill, h, refill } from "./dom.js";
import { link } from "./links.js";
import { poll } from "./poll.js";
import { may, session } from "./session.js";

const banner = document.getElementById("halted");
const changes = new EventTarget();
let halts = null;
let refresh = () => {};

export function followHalts(signal) {
  const load = async () => show((await get("halts", signal)).halts);
  signal.addEventListener("abort", () => show(null));
  refresh = poll(signal, load);
}

/** Call `draw` with the halts now, and whenever they are read again. `null` is not known yet. */
export function withHalts(signal, draw) {
  changes.addEventListener("change", () => draw(halts), { signal });
  draw(halts);
}

function show(latest) {
  halts = latest;
  changes.dispatchEvent(new Event("change"));
  if (!halts?.length) return fill(banner);
  const more = halts.length > 1 && `, and ${halts.length - 1} more`;
  const newest = halts.at(-1);
  refill(
    banner,
    h("span.line", h("strong", "Halted: "), scope(newest), ` (by ${newest.by})`, more),
    may("start", "approve", "operate") && h("a", { href: link("halts") }, "See halts"),
  );
}

/** A halt that stops the whole run, or with `tool` one that refuses its calls to that. */
export function haltOn({ agent, owner }, tool = null) {
  const matches = (halt) => (halt.agent ?? agent) === agent && (halt.owner ?? owner) === owner;
  return halts?.find((halt) => halt.tool === tool && matches(halt));
}

/** What a halt applies to, in words. */
export function scope({ agent, owner, tool }) {
  const runs = agent ? `runs of ${agent}` : "all runs";
  const what = tool ? `calls to ${tool}${agent ? ` by ${agent}` : ""}` : runs;
  return owner ? `${what} for ${owner}` : what;
}

/** `agents` are the service's, and `chosen` is the name of one. */
export function confirmHalt(agents, chosen, done = () => {}) {
  const { every_owner: everyOwner, owner: own } = session.identity;
  const known = {
    agent: agents.map(({ name }) => name),
    tool: [...new Set(agents.flatMap(({ tools }) => tools))],
  };
  const field = (name, more) =>
    h("input", { placeholder: `Any ${name}`, autocomplete: "off", oninput: explain, ...more });
  const inputs = {
    agent: field("agent", { list: "known-agent", value: chosen }),
    owner: field("owner", !everyOwner && { value: own, disabled: true }),
    tool: field("tool", { list: "known-tool" }),
  };
  const [effect, reason] = [h("div", { "aria-live": "polite" }), reasonField()];
  const wanted = () => {
    const values = Object.entries(inputs).map(([name, input]) => [name, input.value.trim()]);
    return Object.fromEntries(values.filter(([, value]) => value));
  };

  function explain() {
    const halt = wanted();
    const strange = ["agent", "tool"].filter((k) => halt[k] && !known[k].includes(halt[k]));
    fill(
      effect,
      h(
        "p",
        h("strong", `This halts ${scope(halt)}`),
        ", on every host, until somebody lifts it. ",
        halt.tool
          ? "Runs go on, and their models are told that the call was refused."
          : "Running runs are cancelled, waiting ones are kept, and none can start.",
      ),
      strange.map((k) => h("p.caution", `This service lists no ${k} ${halt[k]}. Check the name.`)),
    );
  }

  async function act() {
    const halt = wanted();
    const everything = Object.keys(halt).length === 0;
    return `Halted ${scope(await post("halts", { ...halt, everything, reason: reason.value() }))}.`;
  }

  explain();
  confirm({
    question: "Halt an agent, an owner or a tool",
    content: [
      h(
        ".fields",
        h("label", "Agent", inputs.agent),
        h("label", "Owner", inputs.owner),
        h("label", "Tool", inputs.tool),
        Object.entries(known).map(([name, values]) =>
          h(
            "datalist",
            { id: `known-${name}` },
            values.map((value) => h("option", { value })),
          ),
        ),
      ),
      effect,
      reason.element,
    ],
    go: "Halt",
    act,
    done: () => (refresh(), done()),
  });
}

export function confirmLift(halt) {
  confirm({
    question: `Lift the halt of ${scope(halt)}?`,
    content: h("p", "What it holds back can start again at once. Runs that it cancelled stay so."),
    keep: "Keep it",
    go: "Lift the halt",
    act: async () => `Lifted the halt of ${scope(await post(`halts/${halt.id}/lift`, {}))}.`,
    done: refresh,
  });
}
