import { secrets } from "../guards/detectors.ts";

/** The names of fields and variables whose text is taken for a secret. */
const FIELD =
  /(password|passwd|passphrase|secret|(api|private|access)[_-]?key|(^|access|refresh|auth|session|api|id)[_-]?token|authorization|cookie)$/i;
const VARIABLE = /(^|_)(KEY|TOKEN|SECRET|PASSWORD|CREDENTIALS)(_|$)/i;
/** A shorter value would also be found where it is no secret. */
const MIN_LENGTH = 8;
const HIDDEN = "[secret]";

const patterns = secrets() as (text: string) => { redact: string } | undefined;

/** A copy of some JSON without its secrets: known forms of keys, fields with telling names, and those of the environment. */
export function redact<T>(value: T): T {
  const known = new Set(Object.entries(process.env).flatMap(([name, text]) => (VARIABLE.test(name) && text) || []));
  const json = JSON.stringify(value, (key, item) => {
    if (typeof item === "string" && FIELD.test(key)) known.add(item);
    return item;
  });
  const longest = [...known].filter(({ length }) => length >= MIN_LENGTH).sort((a, b) => b.length - a.length);
  const hide = (key: string, item: unknown) => {
    if (typeof item !== "string") return item;
    if (item && FIELD.test(key)) return HIDDEN;
    const text = longest.reduce((rest, secret) => rest.replaceAll(secret, HIDDEN), item);
    return patterns(text)?.redact ?? text;
  };
  return json === undefined ? value : JSON.parse(json, hide);
}
