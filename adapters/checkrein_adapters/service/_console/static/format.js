// Numbers and times, as a person reads them.

const whole = new Intl.NumberFormat();
const short = new Intl.NumberFormat("en", {
  notation: "compact",
  maximumSignificantDigits: 3,
});
const dates = (options) => new Intl.DateTimeFormat(undefined, { hourCycle: "h23", ...options });
const timeOfDay = dates({ timeStyle: "medium" });
const full = dates({ dateStyle: "medium", timeStyle: "long" });
const UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["min", 60],
];

export const number = (value) => whole.format(value);
export const compact = (value) => short.format(value);
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const clock = (at) => timeOfDay.format(at * 1000);
export const moment = (at) => full.format(at * 1000);
export const shortId = (id) => (/^[0-9a-f]{32}/.test(id) ? id.slice(0, 8) : id);

export function span(seconds) {
  const [unit, size] = UNITS.find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
  return `${Math.floor(Math.max(seconds, 0) / size)} ${unit}`;
}

/** A span that keeps the fractions of its first seconds. */
export function elapsed(seconds) {
  return seconds < 10 ? `${Math.max(seconds, 0).toFixed(2)} s` : span(seconds);
}
