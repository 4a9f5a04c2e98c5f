// How far back a view looks. Stops and the list of runs share these, so that their counts agree.

/** By name: its seconds, and how many columns its chart has. */
export const PERIODS = new Map([
  ["15 min", [900, 30]],
  ["Hour", [3600, 30]],
  ["Day", [86400, 24]],
  ["Week", [604800, 28]],
]);
