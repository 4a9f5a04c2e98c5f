// The card on which a person approves, edits or declines one call, or answers it.

import { argumentList } from "./arguments.js";
import { deliver, reconcile } from "./delivery.js";
import { fill, h, refill } from "./dom.js";
import { draftOf } from "./drafts.js";
import { editor } from "./editor.js";
import { count, moment } from "./format.js";
import { callPreview } from "./preview.js";
import { account, cameBack } from "./questions.js";
import { may, session } from "./session.js";
import { visibleJson } from "./text.js";

/**
 * `earlier` is the question that this one takes the place of, if any.
 * `sent(element, accepted)` hears of a decision or an answer given here.
 */
export function decisionCard(runId, { call }, earlier, sent) {
  const isInput = call.kind === "input";
  const draft = draftOf(runId, call);
  const [form, dropped] = [h("fieldset"), h("p.caution")];
  const sending = h("p.quiet.sending", { role: "status" });
  const problem = h("p.problem", { role: "alert" });
  const [headline, details] = [h("summary", { role: "status" }), h(".stack")];
  const ending = h("details.decided", { hidden: true }, headline, details);
  const refused = earlier?.fate === "edit_refused";
  const element = h(
    `.panel.padded.call${earlier ? ".again" : ""}`,
    { role: "group", tabindex: -1, "aria-label": call.tool },
    h("h3", call.path?.length > 0 && h("span.quiet", `${call.path.join(" › ")} › `), call.tool),
    h(refused ? "p.problem" : earlier ? "p.caution" : isInput ? "p" : "p.quiet", call.reason),
    call.due_at && h("p.quiet", `The run goes on without an answer at ${moment(call.due_at)}.`),
    argumentList(call.arguments),
    call.preview != null && callPreview(call.preview),
    form,
    ending,
    problem,
  );
  let [latest, shown] = [null, ""];

  if (refused && earlier.decision.by === session.identity.name && draft.text === undefined)
    Object.assign(draft, { mode: "edit", text: visibleJson(earlier.decision.edited, 2) });

  function show(mode) {
    draft.mode = mode;
    const controls = { edit: editing, decline: declining }[mode] ?? choosing;
    if (isInput) fill(form, may("start", "approve") ? answering() : reading());
    else fill(form, may("approve") ? controls() : reading());
  }

  function turnTo(mode) {
    show(mode);
    (form.querySelector("textarea, input") ?? element).focus();
  }

  function actions(...buttons) {
    return h(".actions", buttons, sending);
  }

  function reading() {
    const needs = isInput ? "Answering it needs the start or" : "Deciding on it needs the";
    return actions(h("p.quiet", `You can read this call. ${needs} approve role.`));
  }

  function answering() {
    const answer = button(".solid", "Answer", () => send({ result: text.value }));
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
      button(".solid", "Approve", () => send({ approve: true })),
      button("", "Edit…", () => turnTo("edit")),
      button(".danger", "Decline…", () => turnTo("decline")),
    );
  }

  function editing() {
    const approve = button(".solid", "Approve as edited", () => {
      send({ approve: true, arguments: edit.value() });
    });
    const edit = editor(call.arguments, draft, (ready) => (approve.disabled = !ready));
    return [
      edit.field,
      call.preview != null && h("small", "You will see the preview of your edit before it runs."),
      actions(
        approve,
        button("", "Back", () => turnTo(null)),
      ),
      edit.preview,
    ];
  }

  function declining() {
    const oninput = () => {
      Object.assign(draft, { reason: reason.value, goOn: goOn.checked });
      dropped.classList.toggle("moot", goOn.checked);
    };
    const reason = h("input", {
      value: draft.reason,
      autocomplete: "off",
      maxlength: 2000,
      oninput,
    });
    const goOn = h("input", { type: "checkbox", checked: draft.goOn, oninput });
    const decline = () => {
      send({ approve: false, reason: reason.value.trim(), stop: !goOn.checked });
    };
    reason.onkeydown = (e) => void (e.key === "Enter" && !e.repeat && !e.isComposing && decline());
    oninput();
    return [
      dropped,
      h("label", "Reason (optional)", reason),
      h("label.check", goOn, "Tell the model and let the run go on, instead of ending it"),
      actions(
        button(".danger.solid", "Decline", decline),
        button("", "Back", () => turnTo(null)),
      ),
    ];
  }

  async function send(given) {
    element.focus({ preventScroll: true });
    const delivery = deliver(runId, call, given);
    showDelivery();
    sent(element, await delivery);
    showDelivery();
  }

  function showDelivery() {
    reconcile(draft, latest);
    form.disabled = Boolean(draft.sent) && draft.sent.state !== "failed";
    refill(sending, form.disabled && "Sent. Waiting for the store to confirm it…");
    if (draft.sent) refill(problem, draft.sent.problem);
    if (draft.sent?.isKnown && element.isConnected) draft.sent = null; // it has been seen
  }

  /** `all` are the run's questions. With `keepsSize`, a button below the card must not move. */
  function update(question, { all, runEnding, keepsSize }) {
    latest = question;
    if (question.fate === "waiting") refill(dropped, warning(all.filter((q) => q !== question)));
    else close(question, runEnding, keepsSize);
    showDelivery();
  }

  /** Only what is stored is shown. Whatever was typed here goes. */
  function close(question, runEnding, keepsSize) {
    const { height } = element.getBoundingClientRect();
    const isNews = shown !== (shown = JSON.stringify(question));
    if (form.contains(document.activeElement)) element.focus({ preventScroll: true });
    if (isNews) {
      const told = account(cameBack(question) ? { ...question, detail: "" } : question, runEnding);
      [draft.mode, ending.hidden, element.dataset.tone] = [null, false, told.tone];
      form.remove();
      fill(headline, h("b.ending", told.verdict), h("span.fate", told.fate));
      fill(details, told.details);
    }
    if (!isNews && (keepsSize || !element.style.minHeight)) return;
    element.style.minHeight = keepsSize ? `${height}px` : "";
    ending.open = true;
    if (keepsSize && element.getBoundingClientRect().height > height) ending.open = false;
  }

  show(draft.mode);
  return { element, update, isOpen: () => ending.hidden };
}

/** What else a decline that ends the run would drop. */
function warning(others) {
  const approved = others.filter(({ fate, decision }) => fate === "held" && decision.approved);
  const waiting = others.filter(({ fate }) => fate === "waiting");
  const lost = [
    approved.length > 0 && count(approved.length, "approved call"),
    waiting.length > 0 && count(waiting.length, "waiting call"),
  ].filter(Boolean);
  return lost.length > 0 && `Ending the run also drops ${lost.join(" and ")}, which will not run.`;
}

function button(classes, text, press) {
  // The second click of a double click was aimed at whatever was here before.
  return h(`button${classes}`, { onclick: (event) => event.detail > 1 || press() }, text);
}
