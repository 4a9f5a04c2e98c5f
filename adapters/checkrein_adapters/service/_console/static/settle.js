// Recording what a person found out about an unknown effect.

import { post, runPath } from "./api.js";
import { argumentList } from "./arguments.js";
import { confirm } from "./confirm.js";
import { h, onlyIf } from "./dom.js";
import { may } from "./session.js";

export function settleButton(runId, effect, done) {
  const settle = onlyIf(may("operate"), "Settling needs the operate role.", () =>
    confirmSettle(runId, effect, done),
  );
  return h("button", { ...settle, "data-call": effect.call_id }, "Settle…");
}

function confirmSettle(runId, { call_id, tool, arguments: values }, done) {
  const [yes, no] = [0, 1].map(() => h("input", { type: "radio", name: "fate", required: true }));
  async function act() {
    const applied = yes.checked;
    await post(`${runPath(runId)}/settlements`, { call_id, applied });
    return `Recorded that ${tool} was ${applied ? "applied" : "not applied"}.`;
  }
  confirm({
    question: ["Did this call to ", h("code", tool), " take effect?"],
    content: [
      argumentList(values),
      h("p", "Check in the system that it acts on. Your answer is final, and bears your name."),
      h("label.check", yes, "It was applied."),
      h("label.check", no, "It was not applied, and may be tried again."),
    ],
    go: "Settle",
    act,
    done,
  });
}
