// A page of runs that refreshes without moving anything that a person is about to press.
// Under the pointer or the keyboard's focus, and on a touch screen, rows change only in place.

import { get, runPath } from "./api.js";
import { fill, h, placeholder, refill } from "./dom.js";
import { dropDraftsOf } from "./drafts.js";
import { number } from "./format.js";
import { go, here } from "./links.js";
import { poll } from "./poll.js";
import { isOver } from "./reasons.js";

const RECHECKS = 10;
export const touch = matchMedia("(hover: none)");

/**
 * `load(cursor)` gives `{runs, next}`, and `makeRow(run)` gives `{element, update(run)}`.
 * `empty` stands in for no rows. The address's `page` holds the cursors that lead to the page.
 */
export function steadyList(signal, { load, makeRow, empty }) {
  const list = h("ul.rows", { onpointerleave: settle, onkeydown: moveFocus });
  const note = h("div", placeholder("Loading…"));
  const catchUp = h("button.catch-up", { onclick: () => arrange() });
  const pager = (name, to) =>
    h("button", { disabled: true, onclick: () => page && turn(to()) }, name);
  const newer = pager("Newer", () => cursors.slice(0, -1));
  const older = pager("Older", () => [...cursors, page.next]);
  const { view } = here();
  let cursors = cursorsHere();
  let page = null;
  let rows = new Map();

  const failed = (error) => fill(note, placeholder("The list could not be loaded", error.message));
  const refresh = poll(signal, update, { failed });
  addEventListener("hashchange", followAddress, { signal });

  async function update() {
    const asked = cursors;
    const loaded = await load(asked.at(-1));
    if (asked !== cursors) return;
    page = loaded;
    [newer.disabled, older.disabled] = [!cursors.length, !page.next];
    if (!isHeld()) return arrange();
    page.runs.forEach((run) => show(rows.get(run.run_id), run));
    const fresh = page.runs.filter((run) => !rows.has(run.run_id)).length;
    const current = new Set(page.runs.map((run) => run.run_id));
    const gone = [...rows.values()].filter((row) => !current.has(row.run.run_id));
    refill(catchUp, fresh ? `${number(fresh)} new` : gone.length > 0 && "Tidy up");
    await recheck(gone);
  }

  /** Rows that have left the page, but not the screen, must show no old state or erased text. */
  function recheck(gone) {
    const due = gone.filter((row) => !row.isRemoved).sort((a, b) => a.shownAt - b.shownAt);
    const ask = (row) =>
      get(runPath(row.run.run_id), signal).then(
        (run) => show(row, run),
        (error) => error.status === 404 && blank(row),
      );
    return Promise.allSettled(due.slice(0, RECHECKS).map(ask));
  }

  function blank(row) {
    row.element.style.height = `${row.element.getBoundingClientRect().height}px`;
    fill(row.element, h("small", "Removed"));
    Object.assign(row, { run: { run_id: row.run.run_id }, isRemoved: true });
    dropDraftsOf(row.run.run_id);
  }

  function isHeld() {
    const inUse = touch.matches || list.matches(":hover") || list.querySelector(":focus-visible");
    return rows.size > 0 && Boolean(inUse);
  }

  function settle() {
    if (page && !isHeld()) arrange();
  }

  function arrange() {
    rows = new Map(page.runs.map((run) => [run.run_id, rows.get(run.run_id) ?? makeRow(run)]));
    page.runs.forEach((run) => show(rows.get(run.run_id), run));
    const elements = [...rows.values()].map((row) => row.element);
    const same = elements.length === list.children.length;
    if (!same || elements.some((element, i) => element !== list.children[i])) fill(list, elements);
    refill(
      note,
      !rows.size && (cursors.length ? placeholder("Nothing older") : empty.cloneNode(true)),
    );
    fill(catchUp);
  }

  function show(row, run) {
    if (!row || row.isRemoved || (row.run && isOver(row.run) && !isOver(run))) return; // a late answer
    Object.assign(row, { run, shownAt: performance.now() }).update(run);
  }

  function turn(to) {
    go(view, { ...here().params, page: to.join(".") });
  }

  function followAddress() {
    if (here().view !== view || String(cursorsHere()) === String(cursors)) return;
    [cursors, page, rows] = [cursorsHere(), null, new Map()];
    fill(list);
    fill(catchUp);
    fill(note, placeholder("Loading…"));
    refresh();
  }

  return {
    element: h("div", list, note),
    controls: h(".pager", catchUp, newer, older),
    refresh,
  };
}

const cursorsHere = () => here().params.page?.split(".").filter(Boolean) ?? [];

function moveFocus(event) {
  const row = event.target.closest("li");
  const to = { ArrowDown: row?.nextElementSibling, ArrowUp: row?.previousElementSibling }[
    event.key
  ];
  if (!to) return;
  event.preventDefault();
  to.querySelector("a")?.focus();
}
