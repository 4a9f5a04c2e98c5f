// What a tool says that a call would do: whole, as text, with a diff's lines in colour.

import { h } from "./dom.js";

// A list with dashes is no diff.
const DIFF = /^@@ .* @@|^-.*\n\+/m;
const KINDS = { "+": "ins", "-": "del", "@": "span.quiet" };

export function callPreview(text) {
  const content = DIFF.test(text) ? text.split(/(?<=\n)/).map(line) : text;
  return h(
    ".call-preview",
    h("small", "What it would do"),
    text.trim() ? h("pre", content) : h("p.quiet", "The preview is empty."),
  );
}

const line = (text) => h(KINDS[text[0]] ?? "span", text);
