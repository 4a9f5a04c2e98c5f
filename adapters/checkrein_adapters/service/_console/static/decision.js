// The card on which a person approves, edits or declines one call.

import { post, runPath } from "./api.js";
import { argumentList, callLine } from "./arguments.js";
import { fill, h, refill } from "./dom.js";
import { draftOf, dropDraft } from "./drafts.js";
import { editor } from "./editor.js";
import { failure } from "./notices.js";
import { may, session } from "./session.js";

/** `done(callId, [text, tone])` hears of a decision made here. */
export function decisionCard(runId, call, done) {
  // Not the call's id: if the tool refuses an edit, the same call is asked about under a new one.
  const key = `${runId} ${callLine(call.tool, call.arguments)}`;
  const draft = draftOf(key);
  const form = h("fieldset");
  const problem = h("p.problem", { role: "alert" });
  const ending = h("p.ending", { role: "status" });
  const element = h(
    ".panel.padded.call",
    { role: "group", tabindex: -1, "aria-label": call.tool },
    h("h3", call.path?.length > 0 && h("span.quiet", `${call.path.join(" › ")} › `), call.tool),
    h("p.quiet", call.reason),
    argumentList(call.arguments),
    form,
    problem,
  );
  let open = true;

  function show(mode) {
    draft.mode = mode;
    fill(problem);
    const controls = { edit: editing, decline: declining }[mode] ?? choosing;
    fill(form, may("approve") ? controls() : reading());
  }

  function turnTo(mode) {
    show(mode);
    (form.querySelector("textarea, input") ?? element).focus();
  }

  function actions(...buttons) {
    return h(".actions", buttons, ending);
  }

  function reading() {
    return actions(h("p.quiet", "You can read this call. Deciding on it needs the approve role."));
  }

  function choosing() {
    return actions(
      button(".solid", "Approve", () => send({ approve: true }, "Approved", "good")),
      button("", "Edit…", () => turnTo("edit")),
      button(".danger", "Decline…", () => turnTo("decline")),
    );
  }

  function editing() {
    const approve = button(".solid", "Approve as edited", () => {
      send({ approve: true, arguments: edit.value() }, "Edited and approved", "good");
    });
    const edit = editor(call.arguments, draft, (ready) => (approve.disabled = !ready));
    return [
      edit.field,
      actions(
        approve,
        button("", "Back", () => turnTo(null)),
      ),
      edit.preview,
    ];
  }

  function declining() {
    const oninput = () => Object.assign(draft, { reason: reason.value, goOn: goOn.checked });
    const reason = h("input", {
      value: draft.reason,
      autocomplete: "off",
      maxlength: 2000,
      oninput,
    });
    const goOn = h("input", { type: "checkbox", checked: draft.goOn, oninput });
    const decline = () => {
      send({ approve: false, reason: reason.value.trim(), stop: !goOn.checked }, "Declined", "bad");
    };
    reason.onkeydown = (e) => void (e.key === "Enter" && !e.repeat && !e.isComposing && decline());
    return [
      h("label", "Reason (optional)", reason),
      h("label.check", goOn, "Tell the model and let the run go on, instead of ending it"),
      actions(
        button(".danger.solid", "Decline", decline),
        button("", "Back", () => turnTo(null)),
      ),
    ];
  }

  async function send(decision, word, tone) {
    form.disabled = true;
    fill(problem);
    try {
      await post(`${runPath(runId)}/decisions`, { decisions: [{ call_id: call.id, ...decision }] });
      if (!decision.arguments) dropDraft(key);
      done(call.id, [`${word} by ${session.identity.name}`, tone]);
    } catch (error) {
      form.disabled = !open;
      fill(
        problem,
        error.status === 409 ? `Your decision was not recorded. ${error.message}` : failure(error),
      );
      element.focus();
    }
  }

  /** The call waits no more. The card keeps its size. */
  function close(text, tone) {
    open = false;
    form.disabled = true;
    element.dataset.tone = tone;
    refill(ending, text);
  }

  show(draft.mode);
  return { element, close, isOpen: () => open };
}

function button(classes, text, press) {
  // The second click of a double click was aimed at whatever was here before.
  return h(`button${classes}`, { onclick: (event) => event.detail > 1 || press() }, text);
}
