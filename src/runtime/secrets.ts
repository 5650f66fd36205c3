const MIN_LENGTH = 8;
const MAX_DEPTH = 3;
const MAX_VALUES = 200;

/** The strings in `deps` that could be secrets, the longest first. Only plain objects are searched: a client may hold anything. */
export function secretsIn(deps: unknown): string[] {
  const found = new Set<string>();
  const search = (value: unknown, depth: number): void => {
    if (typeof value === "string" && value.length >= MIN_LENGTH)
      found.add(value).add(value.replace(/^(Bearer|Basic) (?=.{8})/, ""));
    if (typeof value !== "object" || value === null || depth > MAX_DEPTH || found.size > MAX_VALUES) return;
    if (depth > 0 && Object.getPrototypeOf(value) !== Object.prototype) return;
    for (const field of Object.values(Object.getOwnPropertyDescriptors(value))) search(field.value, depth + 1);
  };
  search(deps, 0);
  return [...found].sort((a, b) => b.length - a.length);
}
