// The card on which a person approves, edits or declines one call, or answers it.

import { post, runPath } from "./api.js";
import { argumentList, callLine } from "./arguments.js";
import { fill, h, refill } from "./dom.js";
import { draftOf, dropDraft } from "./drafts.js";
import { editor } from "./editor.js";
import { moment } from "./format.js";
import { failure } from "./notices.js";
import { may, session } from "./session.js";

/** `done(call, [text, tone])` hears of a decision or an answer given here. */
export function decisionCard(runId, call, done) {
  // Not the call's id: if the tool refuses an edit, the same call is asked about under a new one.
  const isInput = call.kind === "input";
  const key = `${runId} ${isInput ? call.id : callLine(call.tool, call.arguments)}`;
  const draft = draftOf(key);
  const form = h("fieldset");
  const problem = h("p.problem", { role: "alert" });
  const ending = h("p.ending", { role: "status" });
  const element = h(
    ".panel.padded.call",
    { role: "group", tabindex: -1, "aria-label": call.tool },
    h("h3", call.path?.length > 0 && h("span.quiet", `${call.path.join(" › ")} › `), call.tool),
    h(isInput ? "p" : "p.quiet", call.reason),
    call.due_at && h("p.quiet", `The run goes on without an answer at ${moment(call.due_at)}.`),
    argumentList(call.arguments),
    form,
    problem,
  );
  let open = true;

  function show(mode) {
    draft.mode = mode;
    fill(problem);
    const controls = { edit: editing, decline: declining }[mode] ?? choosing;
    if (isInput) fill(form, may("start", "approve") ? answering() : reading());
    else fill(form, may("approve") ? controls() : reading());
  }

  function turnTo(mode) {
    show(mode);
    (form.querySelector("textarea, input") ?? element).focus();
  }

  function actions(...buttons) {
    return h(".actions", buttons, ending);
  }

  function reading() {
    const needs = isInput ? "Answering it needs the start or" : "Deciding on it needs the";
    return actions(h("p.quiet", `You can read this call. ${needs} approve role.`));
  }

  function answering() {
    const answer = button(".solid", "Answer", () => {
      send({ result: text.value }, "Answered", "good");
    });
    const oninput = () => {
      Object.assign(draft, { text: text.value, mode: text.value && "answer" });
      answer.disabled = !text.value.trim();
    };
    const text = h("textarea", { rows: 3, oninput });
    text.value = draft.text ?? "";
    oninput();
    return [h("label", "Your answer", text), actions(answer)];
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

  async function send(given, word, tone) {
    const what = isInput ? "answer" : "decision";
    form.disabled = true;
    fill(problem);
    try {
      await post(`${runPath(runId)}/${what}s`, { [`${what}s`]: [{ call_id: call.id, ...given }] });
      if (!given.arguments) dropDraft(key);
      done(call, [`${word} by ${session.identity.name}`, tone]);
    } catch (error) {
      form.disabled = !open;
      fill(
        problem,
        error.status === 409 ? `Your ${what} was not recorded. ${error.message}` : failure(error),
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
