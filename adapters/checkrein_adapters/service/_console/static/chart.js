// Stacked columns of stop reasons. The list beneath the chart is its legend.

import { h } from "./dom.js";
import { compact, number } from "./format.js";
import { label } from "./reasons.js";

const MARKS = 4;

export function chart({ since, bucket_seconds: seconds, buckets }, reasons) {
  const weekday = seconds * buckets.length > 86400 ? "short" : undefined;
  const times = new Intl.DateTimeFormat(undefined, {
    weekday,
    hour: "2-digit",
    minute: "2-digit",
    hourCycle: "h23",
  });
  const time = (index) => times.format((since + index * seconds) * 1000);
  const sum = (bucket) => reasons.reduce((sum, reason) => sum + (bucket[reason] ?? 0), 0);
  const top = roundUp(Math.max(...buckets.map(sum)));

  function column(bucket, index) {
    const present = reasons.filter((reason) => bucket[reason]);
    const lines = present.map((reason) => `${label(reason)}: ${number(bucket[reason])}`);
    const title = [`From ${time(index)}`, ...lines].join("\n");
    const parts = present.map((reason) => part(reason, bucket[reason] / top));
    return h(".column", present.length ? { title, role: "img" } : {}, parts);
  }

  const marks = Array.from({ length: MARKS }, (_, mark) => (mark * buckets.length) / (MARKS - 1));
  return h(
    ".chart",
    h(
      ".scale",
      { "aria-hidden": "true" },
      [top, top / 2, 0].map((value) => h("small", compact(value))),
    ),
    h(".bars", buckets.map(column)),
    h(
      ".times",
      { "aria-hidden": "true" },
      marks.map((index) => h("small", time(index))),
    ),
  );
}

function part(reason, height) {
  const element = h("i", { "data-state": reason });
  element.style.height = `${100 * height}%`;
  return element;
}

/** A round number at or above `value`, whose half is whole. */
function roundUp(value) {
  const step = 2 * 10 ** Math.max(Math.floor(Math.log10(value / 2)), 0);
  return Math.ceil(value / step) * step;
}
