// Signs in, then shows the view that the address names.

import { followAgents } from "./agents.js";
import { get } from "./api.js";
import { followDeliveries } from "./delivery.js";
import { fill, h, placeholder, refill } from "./dom.js";
import { dropDrafts } from "./drafts.js";
import { effectsView } from "./effects-view.js";
import { supported } from "./exact.js";
import { compact } from "./format.js";
import { haltsView } from "./halts-view.js";
import { followHalts } from "./halts.js";
import { inboxView } from "./inbox-view.js";
import { here } from "./links.js";
import { DONE, poll } from "./poll.js";
import { runView } from "./run-view.js";
import { runsView } from "./runs-view.js";
import { may, session, setToken, takeTokenFromLink } from "./session.js";
import { signIn } from "./sign-in.js";
import { stopsView } from "./stops-view.js";

// Each takes the address's parameters and an abort signal, and gives `{title, element, update?}`.
const VIEWS = new Map([
  ["runs", runsView],
  ["run", runView],
  ["approvals", inboxView],
  ["effects", effectsView],
  ["halts", haltsView],
  ["stops", stopsView],
]);
const [main, nav] = [document.querySelector("main"), document.querySelector("#top nav")];
const [identity, badge] = ["identity", "waiting"].map((id) => document.getElementById(id));
let visit = new AbortController();
let shown = null;
let waiting = 0;

/** Stop everything that the last identity had going. */
function reset(content) {
  visit.abort();
  [visit, shown, session.identity, nav.hidden] = [new AbortController(), null, null, true];
  document.title = "checkrein";
  fill(identity);
  fill(main, content);
}

function start() {
  reset(placeholder("Loading…"));
  const { signal } = visit;
  const failed = (error) => {
    showIdentity();
    fill(main, placeholder("The console cannot start", error.message));
  };
  poll(signal, () => enter(signal), { failed });
}

async function enter(signal) {
  session.identity = await get("me", signal);
  showIdentity();
  followHalts(signal);
  nav.querySelector("[href='#effects']").hidden = !may("approve", "operate");
  if (may("start", "approve", "operate")) {
    followDeliveries(signal);
    followAgents(signal, countWaiting).then(() => {
      nav.hidden = false;
      route();
    });
  } else {
    fill(
      main,
      placeholder(
        "You have no role here",
        "Reading runs needs the start, approve or operate role.",
      ),
    );
  }
  return DONE;
}

function askForToken(problem) {
  setToken(null);
  reset(signIn(problem, start));
  main.querySelector("input").focus();
}

function signOut() {
  dropDrafts();
  askForToken("");
}

function showIdentity() {
  const { name, roles = [] } = session.identity ?? {};
  fill(
    identity,
    h("span.line", name, " ", h("small", roles.join(", "))),
    session.token && h("button.link", { onclick: signOut }, "Sign out"),
  );
}

function countWaiting(agents) {
  waiting = agents.reduce((sum, agent) => sum + agent.paused, 0);
  refill(badge, waiting > 0 && compact(waiting));
  entitle();
}

function entitle() {
  if (shown) document.title = `${waiting ? `(${waiting}) ` : ""}${shown.title} · checkrein`;
}

function route() {
  const { view, params } = here();
  const name = VIEWS.has(view) ? view : "runs";
  if (shown?.name === name && shown.update) return shown.update(params);
  const [focused, arrived] = [document.activeElement?.id, shown === null];
  const leaving = new AbortController();
  shown?.leaving.abort();
  shown = {
    name,
    leaving,
    ...VIEWS.get(name)(params, AbortSignal.any([visit.signal, leaving.signal])),
  };
  fill(main, shown.element);
  for (const a of nav.children)
    a.ariaCurrent = a.hash === `#${name === "run" ? "runs" : name}` && "page";
  entitle();
  scrollTo(0, 0);
  if (!arrived) (document.getElementById(focused) ?? main).focus({ preventScroll: true });
}

takeTokenFromLink();
if (supported) {
  addEventListener("hashchange", () => (takeTokenFromLink() ? start() : nav.hidden || route()));
  addEventListener("signedout", () => {
    const ended = session.identity ? "You are no longer signed in." : "";
    askForToken(session.token ? "The service does not accept that token." : ended);
  });
  start();
} else {
  fill(
    main,
    placeholder(
      "This browser is too old",
      "It would round large numbers in the calls that you approve.",
    ),
  );
}
