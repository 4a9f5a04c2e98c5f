// The approval inbox: the waiting runs, and beside them the one that a person has opened.

import { refreshAgents } from "./agents.js";
import { get, now, withQuery } from "./api.js";
import { fill, h, placeholder, refill } from "./dom.js";
import { span } from "./format.js";
import { go, link } from "./links.js";
import { badge, stateOf } from "./reasons.js";
import { review } from "./review.js";
import { steadyList } from "./steady.js";

const sideBySide = matchMedia("(width >= 60rem)");

export function inboxView(params, signal) {
  const pane = h(".pane");
  const seen = new Set();
  let opened = null;
  let leaving = null;
  let first = true;

  const list = steadyList(signal, {
    load,
    makeRow: (run) => row(run.run_id, () => opened),
    empty: placeholder("Nothing waits for you", "Calls that need a person appear here."),
  });
  const queue = h(
    ".queue",
    h(".toolbar", h("h1", "Approvals"), list.controls),
    h(".panel", list.element),
  );
  const element = h(".inbox", queue, pane);

  async function load(cursor) {
    const { approvals, next } = await get(withQuery("approvals", { cursor }), signal);
    const runs = approvals.map(({ run, pending }) => ({ ...run, outcome: { pending } }));
    // Only on arrival: later, nothing opens by itself under the pointer.
    if (first && !opened && runs.length && sideBySide.matches) {
      history.replaceState(null, "", link("approvals", { run: runs[0].run_id }));
      update({ run: runs[0].run_id });
    }
    first = false;
    return { runs, next };
  }

  function next() {
    const waiting = list.runs().map((run) => run.run_id);
    go("approvals", {
      run: waiting.find((id) => !seen.has(id)) ?? waiting.find((id) => id !== opened),
    });
  }

  function update({ run }) {
    leaving?.abort();
    [opened, leaving] = [run, new AbortController()];
    seen.add(run);
    element.classList.toggle("open", Boolean(run));
    for (const a of queue.querySelectorAll("a"))
      a.ariaCurrent = a.hash === link("approvals", { run });
    if (!run)
      return fill(
        pane,
        placeholder("No call is open", "Choose one to see exactly what it would do."),
      );
    const decided = () => (list.refresh(), refreshAgents());
    fill(pane, review(run, AbortSignal.any([signal, leaving.signal]), { next, decided }));
  }

  update(params);
  return {
    title: "Approvals",
    element,
    update(params) {
      update(params);
      pane.querySelector("article")?.focus();
    },
  };
}

function row(id, opened) {
  const [tool, prompt, state] = [h("code.line"), h("small.line"), h("small")];
  const anchor = h("a", { href: link("approvals", { run: id }) }, tool, state, prompt);

  function update(run) {
    const [call, ...more] = run.outcome?.pending ?? [];
    anchor.ariaCurrent = id === opened();
    anchor.classList.toggle("settled", !call);
    if (call) refill(tool, call.tool, more.length > 0 && ` +${more.length}`);
    refill(prompt, `${run.agent} · ${run.prompt}`);
    refill(state, call ? span(now() - run.updated_at) : badge(stateOf(run)));
  }

  return { element: h("li.request", anchor), update };
}
