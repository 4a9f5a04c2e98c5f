// Building elements. A string only ever becomes a text node, with its hidden characters shown.

import { prose } from "./text.js";

/** `h("a.quiet", { href }, "text")`. Attributes are optional, and empty children are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  if (classes.length) element.className = classes.join(" ");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...nodes(children));
  return element;
}

/** Like `fill`, but if nothing differs it leaves the element, and its focus and selection, alone. */
export function refill(element, ...children) {
  const fresh = nodes(children);
  const old = element.childNodes;
  if (old.length !== fresh.length || fresh.some((node, i) => !node.isEqualNode(old[i]))) {
    element.replaceChildren(...fresh);
  }
}

function nodes(children) {
  return children
    .flat(Infinity)
    .filter((child) => child != null && child !== false && child !== "")
    .map((child) => (child instanceof Node ? child : new Text(prose(String(child)))));
}

/** What stands in for content that is loading, empty or out of reach. */
export function placeholder(title, ...more) {
  return h(".placeholder", h("strong", title), more.length > 0 && h("p", more));
}

/** Pairs of name and value, without those that have no value. */
export function facts(...pairs) {
  const known = pairs.filter(([, value]) => value);
  return h(
    "dl.facts",
    known.map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
}

/** The attributes of a button that does `onclick`, or else says `whyNot`. */
export function onlyIf(allowed, whyNot, onclick) {
  return allowed ? { onclick } : { "aria-disabled": "true", title: whyNot };
}

// Texts that were asked for whole. A refresh builds them anew, and must not fold them again.
const unfolded = new Set();
addEventListener("hashchange", () => unfolded.clear());

/** Long text shows its beginning, and a button for the rest. */
export function clipped(selector, text, length = 600) {
  if (text.length <= length || unfolded.has(text)) return h(selector, text);
  const onclick = () => (unfolded.add(text), fill(element, text));
  const more = h("button.link", { onclick }, `Show all ${text.length.toLocaleString()} characters`);
  const element = h(selector, text.slice(0, length), "… ", more);
  return element;
}
