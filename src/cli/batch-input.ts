import { requireDefinition } from "../agent/frame.ts";
import type { Records } from "../files/records.ts";
import type { Runnable } from "../index.ts";
import { asText, isObject, type Json } from "../journal/json.ts";
import { didYouMean } from "../tool/suggest.ts";
import { usage } from "./flags.ts";

const PLACEHOLDER = /\{([^{}"':\n]{1,100})\}/g;

/** What an agent is given for each record: the task filled in, or else the record itself. */
export async function inputsFor(agent: Runnable, task: string, { records, table }: Records): Promise<Json[]> {
  const schema = await requireDefinition(agent).input?.json();
  if (task && schema?.type === "object")
    throw usage(`${agent.name} takes each record as its input, so leave the task out.`);
  if (task) return records.map((record, index) => fill(task, record, index));
  return table && schema ? table.records.map((record) => typed(record, schema, table.delimiter)) : records;
}

function fill(task: string, record: Json, index: number): string {
  if (task.search(PLACEHOLDER) < 0) return `${task}\n\n${asText(record)}`;
  const fields = isObject(record) ? record : {};
  return task.replace(PLACEHOLDER, (_, name: string) => {
    if (Object.hasOwn(fields, name)) return asText(fields[name] ?? "");
    const known = Object.keys(fields);
    throw usage(
      `The task has {${name}}, and record ${index + 1} has no such field.${didYouMean(name, known) || ` It has: ${known.join(", ")}.`}`,
    );
  });
}

/** Cells are text. One is read as a number or a truth value only where the schema wants that, and it can mean nothing else. */
function typed(record: Record<string, string>, schema: Record<string, unknown>, delimiter: string): Json {
  const entries = Object.entries(record).flatMap(([name, cell]): [string, Json][] => {
    const field = Object(Object(schema.properties)[name]);
    const types = [field, ...(field.anyOf ?? [])].flatMap(({ type }) => type ?? []);
    if (cell === "" && ![schema.required].flat().includes(name)) return [];
    if (types.includes("string")) return [[name, cell]];
    if (cell === "" && types.includes("null")) return [[name, null]];
    if (types.includes("boolean") && /^(true|false)$/i.test(cell)) return [[name, /^t/i.test(cell)]];
    // Where cells are not parted by commas, 1.234 may well be a thousand and more.
    const isPlain = /^-?\d{1,15}(\.\d+)?$/.test(cell) && (delimiter === "," || !/^-?[1-9]\d{0,2}\.\d{3}$/.test(cell));
    return [[name, isPlain && (types.includes("number") || types.includes("integer")) ? Number(cell) : cell]];
  });
  return Object.fromEntries(entries);
}
