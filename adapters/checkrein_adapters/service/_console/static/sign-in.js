// The form that asks for a token.

import { fill, h } from "./dom.js";
import { setToken } from "./session.js";

export function signIn(problem, submitted) {
  const input = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const complaint = h("p.problem", { role: "alert" }, problem);
  const onsubmit = (event) => {
    event.preventDefault();
    if (!input.value.trim()) return void fill(complaint, "That is only spaces. Enter a token.");
    setToken(input.value.trim());
    submitted();
  };
  return h(
    "form.panel.padded.sign-in",
    { onsubmit },
    h("h1", "Sign in"),
    h("label", "Access token", input),
    complaint,
    h("button.solid", "Sign in"),
    h(
      "small",
      "The token is kept in this tab only. If your application signs you in, do so there, then reload this page.",
    ),
  );
}
