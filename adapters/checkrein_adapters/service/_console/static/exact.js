// JSON in which a call's numbers keep their digits: 9007199254740993 is no JavaScript number.

const KEPT = new Set(["arguments", "edited", "output"]);

export const supported = "rawJSON" in JSON;

/** Each number that would change comes back as a value that `JSON.stringify` writes as it was. */
export function parseExact(text) {
  return JSON.parse(text, (_, value, { source }) =>
    typeof value === "number" && String(value) !== source ? JSON.rawJSON(source) : value,
  );
}

/** A reply of the service: arguments and outputs are exact, and other numbers are plain. */
export function parseReply(text) {
  return relax(parseExact(text));
}

export function isObject(value) {
  return typeof value === "object" && !!value && !Array.isArray(value) && !JSON.isRawJSON(value);
}

function relax(value) {
  if (JSON.isRawJSON(value)) return Number(value.rawJSON);
  if (typeof value === "object" && value) {
    for (const key of Object.keys(value)) if (!KEPT.has(key)) value[key] = relax(value[key]);
  }
  return value;
}
