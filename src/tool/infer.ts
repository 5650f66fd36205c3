import type { StandardSchemaV1 } from "@standard-schema/spec";

/** A Standard Schema (Zod, Valibot, ArkType and others), a plain JSON Schema, or an AI SDK schema. */
export type Schema = StandardSchemaV1 | object;

/** The type of a value that has passed a schema. */
export type Parsed<S> = S extends StandardSchemaV1
  ? StandardSchemaV1.InferOutput<S>
  : S extends { _type: infer T; jsonSchema: unknown }
    ? T
    : Described<S>;

/** The type of a value that a schema accepts. */
export type Accepted<S> = S extends StandardSchemaV1 ? StandardSchemaV1.InferInput<S> : Parsed<S>;

interface Primitives {
  string: string;
  number: number;
  integer: number;
  boolean: boolean;
  null: null;
}

/** Reads a JSON Schema literal. What it cannot read is `any`, as the schema is still checked at run time. */
type Described<S> = S extends { enum: readonly (infer Choice)[] }
  ? Choice
  : S extends { type: infer Name extends keyof Primitives }
    ? Primitives[Name]
    : S extends { type: "array"; items: infer Item }
      ? Described<Item>[]
      : S extends { type: "object"; properties: infer P }
        ? Properties<P, S extends { required: readonly (infer Name)[] } ? Name : never>
        : // biome-ignore lint/suspicious/noExplicitAny: a schema that is only known at run time
          any;

type Properties<P, Required> = { -readonly [K in keyof P as K & Required]: Described<P[K]> } & {
  -readonly [K in keyof P as Exclude<K, Required>]?: Described<P[K]>;
};
