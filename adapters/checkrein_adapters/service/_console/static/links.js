// The console's own addresses. A view's state is all in the fragment, so it can be shared.

import { withQuery } from "./api.js";
import { h } from "./dom.js";

export const link = (view, params = {}) => withQuery(`#${view}`, params);

export function go(view, params) {
  location.hash = link(view, params);
}

export function here() {
  const [view, query] = location.hash.slice(1).split("?");
  return { view, params: Object.fromEntries(new URLSearchParams(query)) };
}

/** `choices` are `[name, href, isChosen]`. */
export function tabs(label, choices) {
  const tab = ([name, href, chosen], index) =>
    h("a", { id: `tab-${index}`, href, "aria-current": chosen && "true" }, name);
  return h("nav.tabs", { "aria-label": label }, choices.map(tab));
}

/** `options` are `[value, name]`. */
export function menu(label, options, chosen, choose) {
  return h(
    "select",
    {
      id: label.replaceAll(" ", "-"),
      "aria-label": label,
      onchange: (event) => choose(event.target.value),
    },
    options.map(([value, name]) => h("option", { value, selected: value === chosen }, name)),
  );
}
