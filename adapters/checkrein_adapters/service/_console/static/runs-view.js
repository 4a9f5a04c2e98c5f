// The runs, a page at a time, with what each has used and a button to stop it.

import { agentCards, agentChoice, refreshAgents } from "./agents.js";
import { get, now, withQuery } from "./api.js";
import { gauges } from "./budget.js";
import { h, placeholder, refill } from "./dom.js";
import { moment, span } from "./format.js";
import { go, link, menu, tabs } from "./links.js";
import { STOPS, badge, label, stateOf } from "./reasons.js";
import { steadyList } from "./steady.js";
import { stopButton } from "./stop.js";

const STATUSES = [
  ["running", "Live", "Nothing is running"],
  ["paused", "Waiting", "No run waits for approval or input"],
  ["all", "All", "There are no runs yet"],
];
const AGES = [
  ["", "Any age"],
  ["10", "Over 10 s old"],
  ["60", "Over a minute old"],
  ["600", "Over 10 min old"],
  ["3600", "Over an hour old"],
  ["86400", "Over a day old"],
];
const ENDINGS = [["", "Any ending"], ...[...STOPS.keys()].map((reason) => [reason, label(reason)])];

export function runsView({ agent, reason, age, status = reason ? "all" : "running" }, signal) {
  const filter = { status: status === "all" ? null : status, agent, reason };
  const list = steadyList(signal, {
    load: (cursor) =>
      get(withQuery("runs", { ...filter, until: age && now() - age, cursor }), signal),
    makeRow: (run) => row(run, () => (list.refresh(), refreshAgents())),
    empty: placeholder(
      agent || reason || age ? "No runs match" : STATUSES.find(([value]) => value === status)?.[2],
      "This list keeps itself up to date.",
    ),
  });
  const choices = STATUSES.map(([value, name]) => {
    return [name, link("runs", { status: value, agent }), value === status];
  });
  const toolbar = h(
    ".toolbar",
    tabs("Status", choices),
    agentChoice(agent, (agent) => go("runs", { status, agent, reason, age })),
    status === "all"
      ? menu("Stop reason", ENDINGS, reason, (reason) => go("runs", { status, agent, reason }))
      : menu("Age", AGES, age, (age) => go("runs", { status, agent, age })),
    finder(),
    list.controls,
  );
  const content = [agentCards(signal, list.refresh), toolbar, h(".panel", list.element)];
  return { title: "Runs", element: h("div", h("h1.unseen", "Runs"), content) };
}

function finder() {
  const name = "Go to run id";
  const input = h("input", {
    type: "search",
    placeholder: name,
    "aria-label": name,
    required: true,
  });
  const onsubmit = (event) => {
    event.preventDefault();
    go("run", { id: input.value.trim() });
  };
  return h("form.finder", { onsubmit }, input);
}

function row({ run_id: id }, stopped) {
  const [state, used, age] = [h(".state"), h(".gauges"), h("time.quiet")];
  const [prompt, about] = [h("a.line", { href: link("run", { id }) }), h("small.line")];
  const shortId = /^[0-9a-f]{32}$/.test(id) ? id.slice(0, 8) : id;
  const stop = stopButton(id, stopped);

  function update(run) {
    refill(state, badge(stateOf(run)));
    refill(prompt, run.prompt || id);
    refill(about, [run.agent, run.owner, shortId].filter(Boolean).join(" · "));
    refill(used, run.usage && gauges(run.usage, run.budget));
    refill(age, `${span(now() - run.started_at)} ago`);
    age.title = `Started ${moment(run.started_at)}`;
    stop.update(run);
  }

  return {
    element: h("li.run", state, h(".what", prompt, about), used, age, stop.element),
    update,
  };
}
