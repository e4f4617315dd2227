// Names and compares calls, whose arguments are JSON text.

export const callText = (call) => `${call.name} ${call.arguments}`;
export const newId = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);

/** A reviver for JSON.parse, with which JSON.stringify writes such integers back digit for digit. */
export function keepLargeIntegers(key, value, context) {
  const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source);
  return isRounded ? JSON.rawJSON(context.source) : value;
}

/** JSON text that is the same whatever the order of the keys. */
export function canonical(value) {
  const byKey = ([a], [b]) => (a < b ? -1 : 1);
  return JSON.stringify(value, (key, item) =>
    item?.constructor === Object ? Object.fromEntries(Object.entries(item).sort(byKey)) : item,
  );
}

/** A key for each of a turn's calls. The same call keeps its key in a correction or in another model's reply. */
export function callKeys(calls) {
  const texts = calls.map((call) => canonical([call.name, JSON.parse(call.arguments.trim() || "{}", keepLargeIntegers)]));
  return texts.map((text, at) => `${texts.slice(0, at).filter((other) => other === text).length} ${text}`);
}

/** As in an evaluation, the order of calls and of keys is ignored. */
export const haveSameCalls = (a, b) => callKeys(a.calls).sort().join("\n") === callKeys(b.calls).sort().join("\n");
