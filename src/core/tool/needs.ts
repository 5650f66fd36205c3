// The types of `deps` and `data`, which tools declare and which agents, runtimes and servers collect from them.

/** The type of `data` where no code declares one: the caller's own JSON, as from `JSON.parse`. */
// biome-ignore lint/suspicious/noExplicitAny: code that declares nothing may read any field
export type AnyData = any;

/** Turns `any` into `unknown`, which leaves the other members of an intersection as they are. */
export type Declared<T> = unknown extends T ? unknown : T;

/** The type in which code reads a run's `data`. */
export type Readable<Data> = unknown extends Data ? AnyData : Data;

/** The intersection of a union of `[T]`. The brackets keep a `T` that is itself a union whole. */
export type AllOf<Boxes> = (Boxes extends [infer T] ? (each: Declared<T>) => void : never) extends (
  all: infer All,
) => void
  ? All
  : unknown;

/** What a tool's `execute` declares of a field of its context. */
type NeedOfTool<T, Field extends string> = T extends { execute?: (input: never, ctx: infer Context) => unknown }
  ? Context extends Record<Field, infer Need>
    ? [Need]
    : [unknown]
  : [unknown];

/** All that some tools declare of `deps` or `data`. */
export type NeedOfTools<Tools, Field extends "deps" | "data"> = AllOf<
  { [Name in keyof Tools]: NeedOfTool<Tools[Name], Field> }[keyof Tools] | [unknown]
>;

type Needing<Deps, Data> = { readonly "~types"?: { needs: (deps: Deps, data: Data) => void } };

/** The `deps` that an agent or a workflow needs. For a union of several, all that they need. */
export type DepsOf<Agent> = AllOf<Agent extends Needing<infer Deps, never> ? [Deps] : [unknown]>;

/** The `data` that an agent or a workflow needs. For a union of several, all that they need. */
export type DataOf<Agent> = AllOf<Agent extends Needing<never, infer Data> ? [Data] : [unknown]>;

/** The last argument of a call that starts a run. It is required if the agent declares `data`. */
export type StartArguments<Options, Data> = undefined extends Data
  ? [options?: Options & { data?: Data }]
  : [options: Options & { data: Data }];
