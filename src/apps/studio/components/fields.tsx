import "./fields.css";
import { losesDigits, parseLossless } from "../../../util/long-numbers.ts";
import { displayText, humanize } from "../format.ts";

type Values = Record<string, unknown>;

const isRecord = (value: unknown): value is Values =>
  typeof value === "object" && value !== null && !Array.isArray(value);

/** A value for someone who does not read JSON. Nothing of it is left out. */
export function Fields({ of }: { of: unknown }) {
  if (Array.isArray(of))
    return of.length > 0 ? (
      <ol class="items">
        {of.map((item, index) => (
          <li key={index}>
            <Fields of={item} />
          </li>
        ))}
      </ol>
    ) : (
      <>None</>
    );
  if (!isRecord(of))
    return <span class="plain">{typeof of === "boolean" ? (of ? "Yes" : "No") : displayText(of)}</span>;
  return (
    <dl class="fields">
      {Object.entries(of).map(([name, value]) => (
        <div key={name}>
          <dt>{humanize(displayText(name))}</dt>
          <dd>
            <Fields of={value} />
          </dd>
        </div>
      ))}
    </dl>
  );
}

/** The JSON Schema keywords that a form reads. */
interface Schema {
  type?: string | string[];
  enum?: unknown[];
  description?: string;
  anyOf?: Schema[];
  properties?: Values;
  required?: string[];
}

/** A JSON Schema from the server. A missing or boolean schema has no keywords. */
export const schemaOf = (value: unknown): Schema => (isRecord(value) ? value : {});

/** One entry of a form: its name, the JSON Schema of its value, and what it holds at first. */
export interface Field {
  name: string;
  schema: Schema;
  value?: unknown;
  isRequired?: boolean;
}

/** The entries of a form for an object, from its schema and its present value. */
export function fieldsOf(schema: unknown, given: unknown): Field[] {
  const [{ properties = {}, required = [] }, values] = [schemaOf(schema), isRecord(given) ? given : {}];
  const names = new Set([...Object.keys(values), ...Object.keys(properties)]);
  return [...names].map((name) => ({
    name,
    schema: schemaOf(properties[name]),
    value: values[name],
    isRequired: required.includes(name),
  }));
}

function kindOf({ schema, value }: Field): "choice" | "string" | "number" | "json" {
  const types = [schema, ...(schema.anyOf ?? [])].flatMap(({ type }) => type ?? []).filter((type) => type !== "null");
  const type =
    types.length === 1 ? types[0]?.replace("integer", "number") : value === undefined ? "string" : typeof value;
  if (schema.enum || type === "boolean") return "choice";
  return type === "string" || type === "number" ? type : "json";
}

/** The initial text of a field's control. */
function textOf(field: Field): string {
  const [{ value, schema }, kind] = [field, kindOf(field)];
  if (kind === "choice") return (schema.enum ?? [true, false]).includes(value) ? JSON.stringify(value) : "";
  return value === undefined || value === null
    ? ""
    : displayText(kind === "json" ? JSON.stringify(value, undefined, 2) : value).replace(/\r\n?/g, "\n");
}

/** The controls of a form. They keep their own state, which `valuesOf` reads. */
export function Controls({ fields }: { fields: Field[] }) {
  return fields.map((field) => {
    const { name, schema, value, isRequired } = field;
    const [kind, common] = [kindOf(field), { name, required: isRequired && value === undefined }];
    const text = textOf(field);
    return (
      // biome-ignore lint/a11y/noLabelWithoutControl: one of the controls below is always there
      <label key={name}>
        {humanize(name)} {schema.description && <small class="soft">{schema.description}</small>}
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
  });
}

/** Reads a form's values. Throws a readable error for an invalid one. */
export function valuesOf(form: HTMLFormElement, fields: Field[]): Values {
  const data = new FormData(form);
  const entries = fields.flatMap((field) => {
    const [text, kind] = [String(data.get(field.name) ?? "").replaceAll("\r\n", "\n"), kindOf(field)];
    // An unedited field keeps its original value exactly.
    if (text === textOf(field)) return field.value === undefined ? [] : [[field.name, field.value]];
    if (text === "" && kind !== "string") return [];
    if (kind === "string" || losesDigits(text.trim())) return [[field.name, kind === "string" ? text : text.trim()]];
    try {
      return [[field.name, kind === "number" ? Number(text) : parseLossless(text)]];
    } catch {
      throw new Error(`${humanize(field.name)} is not valid JSON.`);
    }
  });
  return Object.fromEntries(entries);
}
