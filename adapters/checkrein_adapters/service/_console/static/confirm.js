// A question before an action that cannot be taken back.

import { h, refill } from "./dom.js";
import { failure, toast } from "./notices.js";

/**
 * `keep` and `go` name the two buttons. `act` does it, and gives the words that say so.
 * `done` is called afterwards, also after a failure, which may have changed something.
 */
export function confirm({ question, content, keep = "Cancel", go, act, done }) {
  const back = h(
    "button",
    { type: "button", autofocus: true, onclick: () => dialog.close() },
    keep,
  );
  const onward = h("button.danger.solid", go);
  const problem = h("p.problem", { role: "alert" });
  const form = h(
    "form",
    { onsubmit },
    h("h2", { id: "question" }, question),
    content,
    problem,
    h(".actions", back, onward),
  );
  const dialog = h(
    "dialog",
    { "aria-labelledby": "question", onclose: () => dialog.remove() },
    form,
  );
  document.querySelector("main").append(dialog);
  dialog.showModal();

  async function onsubmit(event) {
    event.preventDefault();
    onward.disabled = true;
    refill(back, "Close");
    try {
      toast(await act());
      dialog.close();
    } catch (error) {
      onward.disabled = false;
      if (dialog.open && dialog.isConnected) refill(problem, failure(error));
      else toast(failure(error), "bad");
    }
    done();
  }
}

/** The field for why. */
export function reasonField() {
  const input = h("input", { autocomplete: "off", maxlength: 500 });
  return {
    element: h("label", "Reason, for the record (optional)", input),
    value: () => input.value.trim(),
  };
}
