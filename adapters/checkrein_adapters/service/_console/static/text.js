// Other people's text, made safe to read: nothing in it may hide, or reorder what is around it.

const HIDDEN = /(?! )[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]/gu;
const NOT_ASCII = /[^\n -~]/g;
// Spaces, joiners and emoji selectors, without which some languages cannot be written.
const PROSE = new Set("\n\t\u00a0\u200c\u200d\u202f\u3000\ufe0e\ufe0f");

function escaped(character) {
  const unit = (half) => `\\u${half.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return character.split("").map(unit).join("");
}

/** Text with control, direction and invisible characters as escapes, but for what writing needs. */
export function prose(text) {
  return text.replaceAll("\r\n", "\n").replace(HIDDEN, (c) => (PROSE.has(c) ? c : escaped(c)));
}

/** JSON with every such character as an escape. It decodes to exactly `value`. */
export function visibleJson(value, indent) {
  return JSON.stringify(value, null, indent).replace(HIDDEN, (c) => (c === "\n" ? c : escaped(c)));
}

export function ascii(json) {
  return json.replace(NOT_ASCII, escaped);
}
