import { messageOf, StepwellError } from "../../../util/errors.ts";
import { hash } from "../../../util/hash.ts";
import { asText, canonical, isObject } from "../../../util/json.ts";
import { nearest } from "../../../util/suggest.ts";
import type { CheckedCase } from "./case.ts";
import { ALIASES, FIELDS } from "./fields.ts";

const plain = (name: string) => name.toLowerCase().replace(/[\s_-]/g, "");
const BY_PLAIN_NAME = new Map(Object.keys(FIELDS).map((field) => [plain(field), field]));

/** Checks records as cases. `placeOf` says where one is, for the error. */
export function toCases(records: readonly unknown[], placeOf: (index: number) => string): CheckedCase[] {
  const seen = new Map<string, number>();
  return records.map((record, index) => {
    try {
      const { id, ...fields } = fieldsOf(record);
      if ((fields.input ?? fields.user ?? fields.recording) === undefined)
        throw new Error(`has no input. It has ${Object.keys(record as object).join(", ") || "no fields"}.`);
      const { input, user, followUps, data, tenantId, userId, faults, approve } = fields;
      const given = {
        input: input ?? asText(fields.recording),
        user,
        followUps,
        data,
        tenantId,
        userId,
        faults,
        approve,
      };
      const base = (id as string) ?? hash(canonical(given), 8);
      if (id !== undefined && seen.has(base)) throw new Error(`has the id "${id}", which an earlier case has too.`);
      const twins = seen.get(base) ?? 0;
      seen.set(base, twins + 1);
      return { id: twins > 0 ? `${base}-${twins + 1}` : base, ...fields };
    } catch (cause) {
      throw new StepwellError("invalid_input", `${placeOf(index)} ${messageOf(cause)}`, { value: record, cause });
    }
  });
}

function fieldsOf(record: unknown): Record<string, unknown> {
  if (!isObject(record)) throw new Error("is not an object with an input.");
  const names = namesOf(Object.keys(record));
  const entries = Object.entries(record).flatMap(([key, value]) => {
    const field = names.get(key);
    if (!field) return [[key, value]];
    if (value === undefined || value === null || value === "") return [];
    try {
      return [[field, FIELDS[field]?.(value)]];
    } catch (cause) {
      throw new Error(`cannot be used: "${key}" ${messageOf(cause)}`);
    }
  });
  return Object.fromEntries(entries);
}

/** The field that each key stands for. A misspelt one would be a check that is never made, so it is refused. */
function namesOf(keys: string[]): Map<string, string> {
  const names = new Map<string, string>();
  const keyOf = (field: string) => [...names].find(([, taken]) => taken === field)?.[0];
  for (const key of keys) {
    const field = BY_PLAIN_NAME.get(plain(key));
    if (field && keyOf(field)) throw new Error(`has both "${keyOf(field)}" and "${key}". Keep one.`);
    if (field) names.set(key, field);
  }
  for (const [field, aliases] of Object.entries(ALIASES)) {
    const [key] = aliases.flatMap((alias) => keys.filter((key) => plain(key) === plain(alias)));
    if (key !== undefined && !keyOf(field)) names.set(key, field);
  }
  for (const key of keys.filter((key) => !names.has(key))) {
    const meant = nearest(
      key,
      Object.keys(FIELDS).filter((field) => !keyOf(field)),
    );
    // A name that only has a field's in it, as "username" does, is the suite's own.
    if (meant && Math.abs(plain(key).length - meant.length) <= 2 && plain(key)[0] === meant[0] && key !== "date")
      throw new Error(
        `has "${key}". If that means "${meant}", correct the spelling. If not, choose a less similar name.`,
      );
  }
  return names;
}
