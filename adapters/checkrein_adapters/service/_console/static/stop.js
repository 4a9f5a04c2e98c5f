// Stopping one run, or every run of an agent.

import { post, runPath } from "./api.js";
import { confirm, reasonField } from "./confirm.js";
import { h, refill } from "./dom.js";
import { count, number } from "./format.js";
import { failure, toast } from "./notices.js";
import { doing, isOver, label } from "./reasons.js";
import { may } from "./session.js";

const UNKNOWN = "An effect in flight is marked unknown, since it may still happen.";

/** A button that keeps its place, and the focus, after its run has ended. */
export function stopButton(runId, done) {
  const element = h("button.danger.stop", { onclick }, "Stop");
  const allowed = may("operate", "start");
  let [run, sending, asked] = [null, false, false];
  if (!allowed) element.title = "Stopping a run needs the operate or start role.";

  function draw() {
    const over = !run || isOver(run);
    element.ariaDisabled = !allowed || sending || over;
    element.classList.toggle("spent", over);
    refill(element, over ? "Stop" : sending ? "Stopping" : asked ? "Stop now…" : "Stop");
  }

  async function onclick(event) {
    // The second click of a double click was aimed at whatever was here before.
    if (element.ariaDisabled === "true" || event.detail > 1) return;
    if (asked) return confirmStopNow();
    sending = true;
    draw();
    await send("effects").then(toast, (error) => toast(failure(error), "bad"));
    sending = false;
    draw();
    done();
  }

  function confirmStopNow() {
    confirm({
      question: "Stop this run now?",
      content: [
        h("p", "It was asked to stop, and has not yet", run.step && `: ${doing(run.step)}`, "."),
        h("p", `It will wait no longer. ${UNKNOWN}`),
      ],
      keep: "Keep waiting",
      go: "Stop now, and mark the effect unknown",
      act: () => send("nothing"),
      done,
    });
  }

  async function send(finish) {
    const after = await post(`${runPath(runId)}/cancel`, { finish });
    asked = true;
    update(after);
    if (!isOver(after)) return "The run has not ended yet. Nothing more will start in it.";
    const left = after.unknown_effects
      ? ` It left ${count(after.unknown_effects, "unknown effect")}.`
      : "";
    if (after.reason === "cancelled") return `The run was stopped.${left}`;
    return `The run has ended: ${label(after.reason)}.${left}`;
  }

  function update(latest) {
    if (!run || !isOver(run)) run = latest; // an earlier answer may come late
    asked ||= run.stopping;
    draw();
  }

  draw();
  return { element, update };
}

export function confirmStopAll({ name, running, paused }, done) {
  const [reason, atOnce] = [reasonField(), h("input", { type: "checkbox" })];
  async function act() {
    const body = { reason: reason.value(), finish: atOnce.checked ? "nothing" : "effects" };
    const { cancelled } = await post(`agents/${encodeURIComponent(name)}/cancel`, body);
    const asked = `Asked ${count(cancelled, "run")} of ${name} to stop.`;
    return cancelled ? `${asked} Any that has not yet stays under Live.` : asked;
  }
  confirm({
    question: ["Stop all runs of ", h("bdi", name), "?"],
    content: [
      h(
        "p",
        `This ends ${number(running)} running and ${number(paused)} waiting, and any that `,
        "started since. A stopped run cannot be resumed. New runs can still start, unless you ",
        "halt the agent.",
      ),
      reason.element,
      h("label.check", atOnce, `Do not wait for effects. ${UNKNOWN}`),
    ],
    keep: "Keep them",
    go: "Stop all runs",
    act,
    done,
  });
}
