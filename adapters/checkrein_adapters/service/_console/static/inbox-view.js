// The approval inbox: the waiting runs, and beside them the one that a person has opened.

import { refreshAgents } from "./agents.js";
import { get, now, withQuery } from "./api.js";
import { fill, h, placeholder, refill } from "./dom.js";
import { span } from "./format.js";
import { go, here, link } from "./links.js";
import { toast } from "./notices.js";
import { badge, stateOf } from "./reasons.js";
import { review } from "./review.js";
import { steadyList } from "./steady.js";

const sideBySide = matchMedia("(width >= 60rem)");
const linkTo = (run) => link("approvals", { run, page: here().params.page });

export function inboxView(params, signal) {
  const pane = h(".pane");
  const seen = new Set();
  let opened = null;
  let leaving = null;
  let first = true;

  const list = steadyList(signal, {
    load,
    makeRow: (run) => row(run.run_id),
    empty: placeholder("Nothing waits for you", "Calls that need a person appear here."),
  });
  const queue = h(
    ".queue",
    h(".toolbar", h("h1", "Approvals"), list.controls),
    h(".panel", list.element),
  );
  const element = h(".inbox", queue, pane);
  new MutationObserver(markOpened).observe(list.element, { childList: true, subtree: true });

  async function load(cursor) {
    const { approvals, next } = await get(withQuery("approvals", { cursor }), signal);
    const runs = approvals.map(({ run, pending, since }) => ({
      ...run,
      since,
      outcome: { pending },
    }));
    // Only on arrival: later, nothing opens by itself under the pointer.
    if (first && !opened && runs.length && sideBySide.matches) {
      history.replaceState(null, "", linkTo(runs[0].run_id));
      update({ run: runs[0].run_id });
    }
    first = false;
    return { runs, next };
  }

  function next() {
    const from = leaving.signal;
    findNext().then(
      (params) => from.aborted || signal.aborted || go("approvals", params),
      (error) => signal.aborted || toast(`The next call cannot be found. ${error.message}`, "bad"),
    );
  }

  /** The first run not seen yet, from this page on and then from the top. Else any other. */
  async function findNext() {
    let other;
    for (const start of new Set([here().params.page ?? "", ""])) {
      const cursors = start.split(".").filter(Boolean);
      do {
        const { runs, next } = await load(cursors.at(-1));
        const [ids, page] = [runs.map((run) => run.run_id), cursors.join(".")];
        const run = ids.find((id) => !seen.has(id));
        if (run) return { run, page };
        if (!other?.run) other = { run: ids.find((id) => id !== opened), page };
        cursors.push(next);
      } while (cursors.at(-1));
    }
    return other.run ? other : {};
  }

  function update({ run }) {
    leaving?.abort();
    [opened, leaving] = [run, new AbortController()];
    seen.add(run);
    element.classList.toggle("open", Boolean(run));
    markOpened();
    if (!run)
      return fill(
        pane,
        placeholder("No call is open", "Choose one to see exactly what it would do."),
      );
    const decided = () => (list.refresh(), refreshAgents());
    const lasting = AbortSignal.any([signal, leaving.signal]);
    fill(pane, review(run, lasting, { list: linkTo(null), next, decided }));
  }

  /** The list is one stop for Tab, so that Approve is near. The arrows move within it. */
  function markOpened() {
    const anchors = [...queue.querySelectorAll(".request a")];
    const current = anchors.find((a) => a.hash === linkTo(opened));
    for (const a of anchors) {
      a.ariaCurrent = a === current;
      a.tabIndex = a === (current ?? anchors[0]) ? 0 : -1;
    }
  }

  update(params);
  return {
    title: "Approvals",
    element,
    update(params) {
      if (params.run === opened) return; // only the list's page has changed
      update(params);
      pane.querySelector("article")?.focus();
    },
  };
}

function row(id) {
  const [tool, prompt, state] = [h("code.line"), h("small.line"), h("small")];
  const anchor = h("a", { href: linkTo(id) }, tool, state, prompt);
  let since;

  function update(run) {
    const [call, ...more] = run.outcome?.pending ?? [];
    since = run.since ?? since; // a run that has left the page comes without it
    anchor.classList.toggle("settled", !call);
    if (call) refill(tool, call.tool, more.length > 0 && ` +${more.length}`);
    refill(prompt, `${run.agent} · ${run.prompt}`);
    refill(state, call ? span(now() - since) : badge(stateOf(run)));
  }

  return { element: h("li.request", anchor), update };
}
