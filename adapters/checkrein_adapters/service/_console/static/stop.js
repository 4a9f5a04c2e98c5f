// Stopping one run, or every run of an agent.

import { post, runPath } from "./api.js";
import { h, refill } from "./dom.js";
import { count, number } from "./format.js";
import { failure, toast } from "./notices.js";
import { isOver, label } from "./reasons.js";
import { may } from "./session.js";

/** A button that keeps its place, and the focus, after its run has ended. */
export function stopButton(runId, done) {
  const element = h("button.danger.stop", { onclick: stop }, "Stop");
  const allowed = may("operate", "start");
  let [asked, over] = [false, true];
  if (!allowed) element.title = "Stopping a run needs the operate or start role.";

  function draw() {
    element.ariaDisabled = !allowed || asked || over;
    element.classList.toggle("spent", over);
    refill(element, asked && !over ? "Stopping" : "Stop");
  }

  async function stop(event) {
    // The second click of a double click was aimed at whatever was here before.
    if (element.ariaDisabled === "true" || event.detail > 1) return;
    asked = true;
    draw();
    try {
      const run = await post(`${runPath(runId)}/cancel`, {});
      if (!isOver(run)) toast("Nothing more will start. An effect in flight may still finish.");
      else if (run.reason === "cancelled") toast("The run was stopped.");
      else toast(`The run has ended: ${label(run.reason)}.`);
    } catch (error) {
      asked = false;
      draw();
      toast(failure(error), "bad");
    }
    done();
  }

  function update(run) {
    over = isOver(run);
    draw();
  }

  draw();
  return { element, update };
}

export function confirmStopAll({ name, running, paused }, done) {
  const reason = h("input", { autocomplete: "off", maxlength: 500 });
  const keep = h(
    "button",
    { type: "button", autofocus: true, onclick: () => dialog.close() },
    "Keep them",
  );
  const go = h("button.danger.solid", "Stop all runs");
  const problem = h("p.problem", { role: "alert" });
  const form = h(
    "form",
    { onsubmit: submit },
    h("h2", { id: "question" }, "Stop all runs of ", h("bdi", name), "?"),
    h(
      "p",
      `This ends ${number(running)} running and ${number(paused)} waiting, and any `,
      "that started since. A stopped run cannot be resumed. New runs can still start.",
    ),
    h("label", "Reason, for the record (optional)", reason),
    problem,
    h(".actions", keep, go),
  );
  const dialog = h(
    "dialog",
    { "aria-labelledby": "question", onclose: () => dialog.remove() },
    form,
  );
  document.querySelector("main").append(dialog);
  dialog.showModal();

  async function submit(event) {
    event.preventDefault();
    go.disabled = true;
    refill(keep, "Close");
    try {
      const path = `agents/${encodeURIComponent(name)}/cancel`;
      const { cancelled } = await post(path, { reason: reason.value.trim() });
      dialog.close();
      toast(`Stopped ${count(cancelled, "run")} of ${name}.`);
    } catch (error) {
      go.disabled = false;
      if (dialog.open) refill(problem, failure(error));
      else toast(failure(error), "bad");
    }
    done();
  }
}
