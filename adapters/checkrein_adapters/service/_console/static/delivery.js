// Sending a decision or an answer, and following it until the store shows what became of it.
// One that goes wrong is told on its card, and in every other view by a notice that stays.

import { post, runPath } from "./api.js";
import { fill, h, refill } from "./dom.js";
import { allDrafts, draftOf, dropDraftsOf, keyOf } from "./drafts.js";
import { here, link } from "./links.js";
import { failure } from "./notices.js";
import { poll } from "./poll.js";
import { cameBack, loadQuestions } from "./questions.js";
import { session } from "./session.js";

const notices = h(".undelivered", { "aria-live": "assertive" });
document.getElementById("notices").prepend(notices);

const nounFor = (call) => (call.kind === "input" ? "answer" : "decision");
const sentDrafts = () => (session.identity ? allDrafts().filter((draft) => draft.sent) : []);

/** Says whether the service accepted it. `draft.sent` has its `state`, and any `problem`. */
export async function deliver(runId, { id, kind, tool }, given) {
  const call = { id, kind, tool };
  const [draft, plural] = [draftOf(runId, call), `${nounFor(call)}s`];
  const mayCount = draft.sent?.mayCount; // an earlier try may yet turn out to have arrived
  const sent = (draft.sent = { runId, call, approve: given.approve, state: "sending", mayCount });
  try {
    await post(`${runPath(runId)}/${plural}`, { [plural]: [{ call_id: id, ...given }] });
    Object.assign(sent, { state: "accepted", mayCount: true });
  } catch (error) {
    fail(sent, error);
  }
  showNotices();
  return sent.state === "accepted";
}

function fail(sent, error) {
  const refused = error.status >= 400 && error.status < 500;
  const lead = `Your ${nounFor(sent.call)} was not ${refused ? "recorded" : "confirmed"}.`;
  Object.assign(sent, { state: "failed", problem: `${lead} ${failure(error)}` });
  sent.mayCount ||= !refused;
}

/** Bring what was sent up to date with the stored `question`. */
export function reconcile({ sent }, question) {
  if (!sent || sent.state === "sending" || question.fate === "waiting") return;
  const { by, approved } = question.decision ?? {};
  const counted = sent.mayCount && by === session.identity.name && approved === sent.approve;
  const why = by ? `${by} was first.` : "The call no longer waits.";
  sent.problem = !counted && `Your ${nounFor(sent.call)} was not recorded. ${why}`;
  sent.news = counted && cameBack(question) && `It waits again. ${question.detail}`;
  sent.isKnown = !counted || !["starting", "running"].includes(question.fate);
}

/** Follow what the person who has just signed in sends, and what they sent before a reload. */
export function followDeliveries(signal) {
  for (const { sent } of sentDrafts().filter(({ sent }) => sent.state === "sending"))
    fail(sent, new Error("The page was closed before the service answered."));
  addEventListener("hashchange", showNotices, { signal });
  signal.addEventListener("abort", () => fill(notices));
  showNotices();
  poll(signal, async () => {
    const unsure = sentDrafts().filter(({ sent }) => sent.state !== "sending" && !sent.isKnown);
    await Promise.allSettled(unsure.map((draft) => check(draft, signal)));
    showNotices();
  });
}

async function check(draft, signal) {
  const { runId, call } = draft.sent;
  const { questions } = await loadQuestions(runId, signal).catch((error) => {
    if (error.status === 404) dropDraftsOf(runId);
    throw error;
  });
  const question = questions.find((each) => keyOf(each.call) === keyOf(call));
  reconcile(draft, question);
}

function showNotices() {
  const { view, params } = here();
  const isDue = ({ sent }) =>
    (sent.problem || sent.news) && !(view === "approvals" && params.run === sent.runId);
  refill(notices, sentDrafts().filter(isDue).map(notice));
}

function notice(draft) {
  const { runId, call, problem, news } = draft.sent;
  const dismiss = () => ((draft.sent = null), showNotices());
  return h(
    "p",
    { "data-tone": problem ? "bad" : "warn", "data-call": keyOf(call) },
    h("span", h("code", call.tool), ": ", problem || news),
    h("a", { href: link("approvals", { run: runId }) }, "Open"),
    h("button.link", { onclick: dismiss }, "Dismiss"),
  );
}
