// Editing a call's arguments as JSON, with a preview of exactly what would change.

import { argumentList } from "./arguments.js";
import { fill, h } from "./dom.js";
import { isObject, parseExact } from "./exact.js";
import { visibleJson } from "./text.js";

/** The text is kept in `draft.text`. `checked(ready)` hears whether there is an edit to send. */
export function editor(original, draft, checked) {
  const area = h("textarea", { spellcheck: "false", autocapitalize: "off", oninput: check });
  const preview = h(".preview");
  let value = null;
  area.value = draft.text ?? visibleJson(original, 2);
  area.rows = Math.min(area.value.split("\n").length + 1, 16);

  function check() {
    draft.text = area.value;
    value = null;
    try {
      const edited = parseExact(area.value);
      if (!isObject(edited)) throw new Error("The arguments must be an object, in braces.");
      const changes = differences(original, edited);
      if (changes.length) value = edited;
      fill(preview, changes.length ? changes : h("p.quiet", "Nothing is changed yet."));
    } catch (error) {
      fill(preview, h("p.problem", `This cannot be sent. ${error.message}`));
    }
    checked(value !== null);
  }

  check();
  return { field: h("label", "Arguments, as JSON", area), preview, value: () => value };
}

function differences(before, after) {
  const differs = ([name, value]) =>
    !Object.hasOwn(before, name) || JSON.stringify(value) !== JSON.stringify(before[name]);
  const changed = Object.entries(after).filter(differs);
  const removed = Object.keys(before).filter((name) => !Object.hasOwn(after, name));
  return [
    changed.length > 0 &&
      h("div", h("small", "Changed to"), argumentList(Object.fromEntries(changed))),
    removed.length > 0 &&
      h("p.caution", `Removed: ${removed.map((name) => visibleJson(name)).join(", ")}`),
  ].filter(Boolean);
}
