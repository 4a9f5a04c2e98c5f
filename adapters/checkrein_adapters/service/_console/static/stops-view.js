// Why runs stopped, over time.

import { agentChoice } from "./agents.js";
import { get, now, withQuery } from "./api.js";
import { chart } from "./chart.js";
import { fill, h, placeholder, refill } from "./dom.js";
import { count, number } from "./format.js";
import { go, link, tabs } from "./links.js";
import { PERIODS } from "./periods.js";
import { poll } from "./poll.js";
import { STOPS, badge, meaning } from "./reasons.js";

const share = new Intl.NumberFormat(undefined, { style: "percent", maximumFractionDigits: 1 });

export function stopsView({ range, agent }, signal) {
  if (!PERIODS.has(range)) range = "Hour";
  const [seconds, buckets] = PERIODS.get(range);
  const [total, plot] = [h("h2.line", "Loading…"), h(".plot")];
  // Every reason always has its row, so that a refresh moves no link.
  const rows = new Map([...STOPS.keys()].map((reason) => [reason, row(reason, agent, range)]));

  async function load() {
    const until = now();
    const query = { since: until - seconds, until, buckets, agent };
    const stops = await get(withQuery("stops", query), signal);
    const sum = (reason) => stops.buckets.reduce((sum, bucket) => sum + (bucket[reason] ?? 0), 0);
    const all = [...rows.keys()].reduce((all, reason) => all + sum(reason), 0);
    refill(total, `${count(all, "run")} ended`, h("small", " by when they started"));
    refill(
      plot,
      all ? chart(stops, [...rows.keys()]) : placeholder("No run of this period has ended"),
    );
    rows.forEach((row, reason) => row.update(sum(reason), all));
  }

  function failed(error) {
    fill(total, "No figures");
    fill(plot, placeholder("The stops could not be loaded", error.message));
  }

  poll(signal, load, { failed, every: 5000 });
  const choices = [...PERIODS.keys()].map((name) => [
    name,
    link("stops", { range: name, agent }),
    name === range,
  ]);
  const element = h(
    "div",
    h(
      ".toolbar",
      h("h1", "Why runs stopped"),
      tabs("Period", choices),
      agentChoice(agent, (agent) => go("stops", { range, agent })),
    ),
    h(
      ".stack",
      h("section.panel.padded", total, plot),
      h(
        ".panel",
        h(
          "ul.rows",
          [...rows.values()].map((row) => row.element),
        ),
      ),
    ),
  );
  return { title: "Stops", element };
}

function row(reason, agent, range) {
  const [runs, part] = [h("strong"), h("span.quiet")];
  const href = link("runs", { reason, agent, range });
  const element = h(
    "li.reason",
    h("a", { href }, badge(reason), runs, part, h("small", meaning(reason))),
  );

  function update(stopped, all) {
    element.classList.toggle("none", stopped === 0);
    refill(runs, number(stopped));
    refill(part, stopped > 0 && share.format(stopped / all));
  }

  return { element, update };
}
