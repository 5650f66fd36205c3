// Forms from JSON Schemas. The controls keep their own state, which `valuesOf` reads.

import "./form.css";
import { useState } from "preact/hooks";
import { isObject } from "../../../util/json.ts";
import { losesDigits, parseLossless } from "../../../util/long-numbers.ts";
import { displayText, humanize } from "../format.ts";

type Values = Record<string, unknown>;

/** The JSON Schema keywords that a form reads. */
interface Schema {
  type?: string | string[];
  enum?: unknown[];
  description?: string;
  anyOf?: unknown[];
  properties?: Values;
  required?: string[];
  items?: unknown;
}

/** One entry of a form: its name, the JSON Schema of its value, and what it holds at first. */
export interface Field {
  name: string;
  schema: Schema;
  value?: unknown;
  isRequired?: boolean;
}

/** A JSON Schema from the server. A missing or boolean schema has no keywords, and one that also allows null is the other. */
export function schemaOf(value: unknown): Schema {
  const schema: Schema = isObject(value) ? value : {};
  const others = schema.anyOf?.map(schemaOf).filter(({ type }) => type !== "null");
  return others?.length === 1 ? { ...others[0], ...schema } : schema;
}

/** The entries of a form for an object, from its schema and its present value. */
export function fieldsOf(schema: unknown, given: unknown): Field[] {
  const [{ properties = {}, required = [] }, values] = [schemaOf(schema), isObject(given) ? given : {}];
  const names = new Set([...Object.keys(values), ...Object.keys(properties)]);
  return [...names].map((name) => ({
    name,
    schema: schemaOf(properties[name]),
    value: values[name],
    isRequired: required.includes(name),
  }));
}

function kindOf({ schema, value }: Field): "choice" | "string" | "number" | "object" | "array" | "json" {
  const types = [schema.type ?? []].flat().filter((type) => type !== "null");
  const held = Array.isArray(value) ? "array" : value === undefined || value === null ? "string" : typeof value;
  const type = types.length === 1 ? types[0]?.replace("integer", "number") : held;
  if (schema.enum || type === "boolean") return "choice";
  // No controls can be made for an object whose keys are anyone's choice.
  if (type === "object") return fieldsOf(schema, value).length > 0 ? type : "json";
  return type === "string" || type === "number" || type === "array" ? type : "json";
}

/** The entries of an object. One that may be left out requires nothing. */
const entriesOf = ({ schema, value, isRequired }: Field): Field[] =>
  fieldsOf(schema, value).map((entry) => ({ ...entry, isRequired: entry.isRequired && isRequired }));

const listIn = ({ value }: Field): unknown[] => (Array.isArray(value) ? value : []);

/** The item of a list that was at an index at first, or that has been added since. Without a schema, a new one is like the first. */
function itemOf(list: Field, index: number): Field {
  const [first] = listIn(list);
  const schema = isObject(list.schema.items)
    ? schemaOf(list.schema.items)
    : index < listIn(list).length
      ? {}
      : schemaLike(first);
  return { name: String(index), schema, value: listIn(list)[index], isRequired: true };
}

function schemaLike(value: unknown): Schema {
  if (Array.isArray(value)) return { type: "array", items: schemaLike(value[0]) };
  if (!isObject(value)) return value === undefined || value === null ? {} : { type: typeof value };
  return {
    type: "object",
    properties: Object.fromEntries(Object.entries(value).map(([name, each]) => [name, schemaLike(each)])),
  };
}

/** The initial text of a field's control. */
function textOf(field: Field): string {
  const [{ value, schema }, kind] = [field, kindOf(field)];
  if (kind === "choice") return (schema.enum ?? [true, false]).includes(value) ? JSON.stringify(value) : "";
  return value === undefined || value === null
    ? ""
    : displayText(kind === "json" ? JSON.stringify(value, undefined, 2) : value).replace(/\r\n?/g, "\n");
}

/** The name of a control. `within` is that of the list or the object that it is in. */
const pathOf = (within: string, { name }: Field) => `${within}/${encodeURIComponent(name)}`;

/** The controls of a form. */
export function Controls({ fields, within = "" }: { fields: Field[]; within?: string }) {
  return fields.map((field) => (
    <Control key={field.name} field={field} label={humanize(displayText(field.name))} path={pathOf(within, field)} />
  ));
}

interface ControlProps {
  field: Field;
  label: string;
  path: string;
}

function Control({ field, label, path }: ControlProps) {
  const { schema, value, isRequired } = field;
  const [kind, text] = [kindOf(field), textOf(field)];
  const title = (
    <>
      {label} {schema.description && <small class="soft">{schema.description}</small>}
    </>
  );
  if (kind === "object" || kind === "array")
    return (
      <fieldset>
        <legend>{title}</legend>
        {kind === "array" ? (
          <Items {...{ field, label, path }} />
        ) : (
          <Controls fields={entriesOf(field)} within={path} />
        )}
      </fieldset>
    );
  const common = { name: path, required: isRequired && value === undefined };
  return (
    // biome-ignore lint/a11y/noLabelWithoutControl: one of the controls below is always there
    <label>
      {title}
      {kind === "choice" && (
        <select {...common}>
          <option value="" />
          {(schema.enum ?? [true, false]).map((choice) => (
            <option key={String(choice)} value={JSON.stringify(choice)} selected={choice === value}>
              {typeof choice === "boolean" ? (choice ? "Yes" : "No") : displayText(choice)}
            </option>
          ))}
        </select>
      )}
      {kind === "number" && <input {...common} type="number" step="any" inputMode="decimal" defaultValue={text} />}
      {(kind === "string" || kind === "json") && (
        <textarea
          {...common}
          rows={Math.min(10, text.split("\n").length + Math.floor(text.length / 60))}
          defaultValue={text}
        />
      )}
    </label>
  );
}

function Items({ field, label, path }: ControlProps) {
  const { length } = listIn(field);
  const [{ indexes, next }, setList] = useState({ indexes: [...listIn(field).keys()], next: length });
  return (
    <>
      {indexes.map((index, position) => (
        <div key={index} class="item">
          <input type="hidden" name={path} value={index} />
          <Control field={itemOf(field, index)} label={`${label} ${position + 1}`} path={`${path}/${index}`} />
          <button
            type="button"
            class="quiet"
            aria-label={`Remove ${label} ${position + 1}`}
            onClick={() => setList({ indexes: indexes.filter((other) => other !== index), next })}
          >
            Remove
          </button>
        </div>
      ))}
      <button type="button" onClick={() => setList({ indexes: [...indexes, next], next: next + 1 })}>
        Add to {label}
      </button>
    </>
  );
}

/** Reads a form's values. Throws a readable error for an invalid one. */
export const valuesOf = (form: HTMLFormElement, fields: Field[]): Values => readAll(new FormData(form), fields, "");

const readAll = (data: FormData, fields: Field[], within: string): Values =>
  Object.fromEntries(
    fields
      .map((field) => [field.name, read(data, field, pathOf(within, field))])
      .filter(([, value]) => value !== undefined),
  );

function read(data: FormData, field: Field, path: string): unknown {
  const [{ value, isRequired }, kind] = [field, kindOf(field)];
  if (kind === "object" || kind === "array") {
    const inner =
      kind === "object"
        ? readAll(data, entriesOf(field), path)
        : data.getAll(path).map((index) => read(data, itemOf(field, Number(index)), `${path}/${index}`));
    const isStillAbsent = Object.keys(inner).length === 0 && (value === null || (value === undefined && !isRequired));
    return isStillAbsent ? value : inner;
  }
  const text = String(data.get(path) ?? "").replaceAll("\r\n", "\n");
  // An unedited field keeps its original value exactly.
  if (text === textOf(field)) return value;
  if (kind === "string") return text;
  if (text === "") return undefined;
  if (losesDigits(text.trim())) return text.trim();
  try {
    return kind === "number" ? Number(text) : parseLossless(text);
  } catch {
    throw new Error(`${humanize(field.name)} is not valid JSON.`);
  }
}
