// A call's arguments, whole and exact. What a person approves is what they were shown.

import { h } from "./dom.js";
import { ascii, visibleJson } from "./text.js";

const ESCAPE = /((?:\\u[0-9a-f]{4})+|\\.)/;
const MOST_MARKS = 2000;

export function argumentList(values) {
  const entries = Object.entries(values);
  if (!entries.length) return h("p.quiet", "No arguments.");
  return h("dl.arguments", entries.map(argument));
}

export function callLine(tool, values) {
  return `${tool} ${visibleJson(values)}`;
}

function argument([key, value]) {
  const [name, json] = [visibleJson(key).slice(1, -1), visibleJson(value, 2)];
  const both = `${name}: ${json}`;
  const hides = json.split(ESCAPE).some((piece) => piece.startsWith("\\u"));
  return h(
    "div",
    h("dt", marked(name)),
    h(
      "dd",
      h("code", marked(json)),
      hides && h("small.caution", "Holds invisible characters, shown here as escapes."),
      // Letters can look alike, or change the order of others.
      ascii(both) !== both && h("small", "In ASCII, ", h("code", ascii(both))),
    ),
  );
}

/** Escapes stand out, and a line also breaks where the text has a line break. */
function marked(json) {
  const pieces = json.split(ESCAPE);
  if (pieces.length > 2 * MOST_MARKS) return json;
  return pieces.map((piece, index) => {
    if (index % 2 === 0) return piece;
    const mark = h(piece.startsWith("\\u") ? "mark" : "span.quiet", piece);
    return piece === "\\n" ? [mark, h("br")] : mark;
  });
}
