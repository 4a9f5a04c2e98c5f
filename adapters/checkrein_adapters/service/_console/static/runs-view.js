// The runs, a page at a time, with what each has used and a button to stop it.

import { agentCards, agentChoice, refreshAgents } from "./agents.js";
import { get, now, withQuery } from "./api.js";
import { gauges } from "./budget.js";
import { h, placeholder, refill } from "./dom.js";
import { count, moment, shortId, span } from "./format.js";
import { go, link, menu, tabs } from "./links.js";
import { PERIODS } from "./periods.js";
import { STOPS, badge, doing, label, stateOf, titleOf } from "./reasons.js";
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
const RANGES = [
  ["", "Any time"],
  ...[...PERIODS.keys()].map((name) => [name, `Last ${name.toLowerCase()}`]),
];
const SORTS = [
  ["", "Newest"],
  ["step", "Longest step"],
];
const SEARCHED =
  "Ids, references and conversations are looked for in all runs. If none matches, or the text " +
  "is in double quotes, prompts are searched: the newest 10,000 that match the other filters.";
const SLOW_SECONDS = 60;

export function runsView({ agent, reason, age, range, search, sort, status }, signal) {
  status ??= reason || search ? "all" : "running";
  const shown = { status, agent, reason, age, range, search, sort };
  const change = (name) => (value) => go("runs", { ...shown, [name]: value });
  const filter = { status: status === "all" ? null : status, agent, reason, search, sort };
  const [seconds] = PERIODS.get(range) ?? [];
  const list = steadyList(signal, {
    load(cursor) {
      const times = { since: seconds && now() - seconds, until: age && now() - age };
      return get(withQuery("runs", { ...filter, ...times, cursor }), signal);
    },
    makeRow: (run) => row(run, () => (list.refresh(), refreshAgents())),
    empty: placeholder(
      agent || reason || age || range || search
        ? "No runs match"
        : STATUSES.find(([value]) => value === status)?.[2],
      "This list keeps itself up to date.",
    ),
  });
  const choices = STATUSES.map(([value, name]) => {
    return [name, link("runs", { status: value, agent, search }), value === status];
  });
  const toolbar = h(
    ".toolbar",
    tabs("Status", choices),
    // From Live or Waiting, a new search looks through all runs.
    finder(search, (text) =>
      search || status === "all" ? change("search")(text) : go("runs", { agent, search: text }),
    ),
    agentChoice(agent, change("agent")),
    status === "all"
      ? [
          menu("Stop reason", ENDINGS, reason, change("reason")),
          menu("Started", RANGES, range, change("range")),
        ]
      : menu("Age", AGES, age, change("age")),
    status === "running" && menu("Order", SORTS, sort, change("sort")),
    list.controls,
  );
  const content = [
    agentCards(signal, list.refresh),
    toolbar,
    search && h("p.note", SEARCHED),
    reason === "effect_unknown" &&
      h(
        "p.note",
        "Runs with other endings can leave one too: ",
        h("a", { href: link("effects", { agent }) }, "see all unknown effects"),
        ".",
      ),
    h(".panel", list.element),
  ];
  return { title: "Runs", element: h("div", h("h1.unseen", "Runs"), content) };
}

function finder(value, find) {
  const input = h("input", {
    id: "search",
    type: "search",
    placeholder: "Id, reference or words",
    "aria-label": "Search",
    maxlength: 200,
    value,
  });
  const onsubmit = (event) => {
    event.preventDefault();
    find(input.value.trim());
  };
  return h("form.finder", { role: "search", onsubmit }, input);
}

function row({ run_id: id }, stopped) {
  const [state, used, age] = [h(".state"), h(".gauges"), h("time.quiet")];
  const [prompt, about] = [h("a.line", { href: link("run", { id }) }), h("small.line")];
  const stop = stopButton(id, stopped);

  function update(run) {
    refill(state, badge(stateOf(run)), remark(run));
    refill(prompt, titleOf(run));
    refill(about, [run.agent, run.owner, run.reference, shortId(id)].filter(Boolean).join(" · "));
    refill(used, gauges(run));
    refill(age, `${span(now() - run.started_at)} ago`);
    age.title = `Started ${moment(run.started_at)}`;
    stop.update(run);
  }

  return {
    element: h("li.run", state, h(".what", prompt, about), used, age, stop.element),
    update,
  };
}

function remark({ step, host, unknown_effects: unknown }) {
  if (unknown) return h("small.line.caution", count(unknown, "unknown effect"));
  if (!step || host === "queued") return null;
  const isSlow = now() - step.since >= SLOW_SECONDS;
  return h(isSlow ? "small.line.alarm" : "small.line", { title: doing(step) }, doing(step));
}
