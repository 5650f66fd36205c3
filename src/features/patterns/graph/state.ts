// A graph's state: how updates are checked, journaled and merged, and what a subgraph's updates mean to its parent.

import { StepwellError } from "../../../index.ts";
import { messageOf } from "../../../util/errors.ts";
import { canonical, isObject, toJson } from "../../../util/json.ts";
import { didYouMean } from "../../../util/suggest.ts";

/** A state, or an update to some of its fields. */
export type Fields = Record<string, unknown>;

type Reducer = (value: unknown, update: unknown) => unknown;

/** The fields of a graph's state, and how they change. */
export interface StateSchema {
  initial: Fields;
  reducers: Map<string, Reducer | undefined>;
}

/** JSON drops a field that is `undefined`, so a stored update lists those under this key. */
export const UNDEFINED_FIELDS = "$undefined";

/** An update as the journal can hold it. */
export function toStored(update: Fields): Fields {
  const names = Object.keys(update).filter((name) => update[name] === undefined);
  return names.length > 0 ? { ...update, [UNDEFINED_FIELDS]: names } : update;
}

/** Undoes {@link toStored}. */
export function fromStored(stored: Fields): Fields {
  const { [UNDEFINED_FIELDS]: names, ...update } = stored;
  return Array.isArray(names) ? { ...update, ...Object.fromEntries(names.map((name) => [name, undefined])) } : stored;
}

/** The part of a state or an update that a graph has fields for. */
export const sharedWith = ({ initial }: StateSchema, from: Fields): Fields =>
  Object.fromEntries(Object.entries(from).filter(([name]) => Object.hasOwn(initial, name)));

/** Refuses what is neither nothing nor an object with some of the state's fields. */
export function checkedUpdate({ initial }: StateSchema, update: unknown, what: string): Fields {
  const fields = Object.keys(initial);
  if (isObject(update) && "result" in update && !Object.hasOwn(update, "result"))
    throw new StepwellError(
      "invalid_update",
      `${what} is a ctx.result(), which only a workflow can return. To stop the graph, throw.`,
    );
  const unknown = Object.keys(isObject(update) ? update : {}).find((key) => !fields.includes(key));
  if (unknown === undefined && (isObject(update) || update === undefined)) return update ?? {};
  const problem =
    unknown === undefined
      ? `must be an object with some of the fields ${fields.join(", ")}.`
      : `has "${unknown}", which is not a field of the state.${didYouMean(unknown, fields)}`;
  throw new StepwellError("invalid_update", `${what} ${problem}`, { value: update });
}

/** A field's value after one update from a node. */
function reduce({ reducers }: StateSchema, field: string, value: unknown, update: unknown, node: string): unknown {
  const [reducer, copy] = [reducers.get(field), structuredClone(update)];
  try {
    return reducer ? reducer(value, copy) : copy;
  } catch (cause) {
    if (update !== undefined) throw cause;
    const message = `"${node}" set "${field}" to undefined, and its reducer threw: ${messageOf(cause)}. To change nothing, leave the field out.`;
    throw new StepwellError("invalid_update", message, { cause });
  }
}

/** Merges the updates of nodes that ran in parallel into the state. */
export function merge(schema: StateSchema, state: Fields, results: { node: string; updates: Fields[] }[]): void {
  const writers = new Map<string, string>();
  for (const { node, updates } of results) {
    for (const [field, update] of updates.flatMap(Object.entries)) {
      const other = writers.get(field) ?? node;
      if (other !== node && !schema.reducers.get(field))
        throw new StepwellError(
          "invalid_update",
          `"${other}" and "${node}" both set "${field}" at once. Give it a reducer.`,
        );
      writers.set(field, node);
      state[field] = reduce(schema, field, state[field], update, node);
    }
  }
}

/**
 * Turns the updates of a subgraph that began at `state` into updates of its parent, which bring each shared field to the
 * value that it has in the subgraph. A parent's reducer needs the single updates, to merge them with those of parallel nodes.
 */
export function updatesForParent(
  { parent, child }: { parent: StateSchema; child: StateSchema },
  node: string,
  state: Fields,
  updates: Fields[],
): Fields[] {
  const entries = updates.flatMap((update) => Object.entries(sharedWith(parent, update)));
  const fields = [...new Set(entries.map(([field]) => field))];
  return fields.flatMap<Fields>((field) => {
    const values = entries.filter(([name]) => name === field).map(([, value]) => value);
    const resultIn = (schema: StateSchema) =>
      values.reduce((value, update) => reduce(schema, field, value, update, node), structuredClone(state[field]));
    const [outer, inner] = [parent.reducers.get(field), child.reducers.get(field)];
    if (!outer) return [{ [field]: resultIn(child) }];
    // Two functions may be the same reducer written twice, and only their results can tell.
    if (outer === inner || agree(resultIn(child), () => resultIn(parent)))
      return values.map((value) => ({ [field]: value }));
    const problem = inner ? "a different reducer for it than" : "no reducer for it, unlike";
    throw new StepwellError(
      "invalid_update",
      `The subgraph "${node}" sets "${field}" and has ${problem} the graph around it, so they compute different values. Give both the same reducer.`,
    );
  });
}

/** A reducer that throws on updates which were written for another one does not agree with it. */
function agree(value: unknown, compute: () => unknown): boolean {
  try {
    return canonical(toJson({ value })) === canonical(toJson({ value: compute() }));
  } catch {
    return false;
  }
}
