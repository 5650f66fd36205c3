import { requireDefinition } from "../../../extend.ts";
import { type Runnable, StepwellError, type WorkflowContext, workflow } from "../../../index.ts";
import { invalidOption } from "../../../util/errors.ts";
import { asText, isObject } from "../../../util/json.ts";
import { checkOptions } from "../../../util/options.ts";
import { askingAcrossSteps, checkCounts, type SharedOptions, sharedOptions } from "../pattern.ts";
import { scheduler } from "./joins.ts";
import { toMermaid } from "./mermaid.ts";
import { type Program, runGraph, type Subgraph } from "./run.ts";
import { checkedShape, type Shape } from "./shape.ts";
import {
  checkedUpdate,
  type Fields,
  fromStored,
  type StateSchema,
  sharedWith,
  toStored,
  UNDEFINED_FIELDS,
} from "./state.ts";

// biome-ignore lint/suspicious/noConfusingVoidType: a node that changes nothing need not return
type Update<State> = Partial<State> | undefined | void;
type Targets<Name> = Name | "end" | readonly (Name | "end")[];

/** The options of a state graph. */
export interface GraphOptions<State, Name extends string, Input, Output> extends SharedOptions {
  /** Every field, with its first value. It is JSON. */
  state: State;
  /** How an update is merged into a field. Without a reducer, an update replaces the value. */
  reducers?: { [Key in keyof State]?: (value: State[Key], update: State[Key]) => State[Key] };
  /** Each is workflow code that returns an update, or a graph, which shares the fields that both have. */
  nodes: Record<
    Name,
    | ((state: NoInfer<State>, ctx: WorkflowContext) => Update<NoInfer<State>> | PromiseLike<Update<NoInfer<State>>>)
    | Graph
  >;
  /** What follows `start` and each node: one node, several in parallel, or those of `to` that `choose` picks. */
  edges: NoInfer<
    Record<Name | "start", Targets<Name> | { to: readonly (Name | "end")[]; choose(state: State): Targets<Name> }>
  >;
  /**
   * Nodes that wait for every branch that can still reach them, and then run once. In a loop, that is once for each
   * iteration.
   */
  joins?: readonly NoInfer<Name>[];
  /**
   * Builds the first values of some fields from the input of a run. By default the input is an object with those
   * fields. A subgraph does not use it.
   */
  input?(input: Input): Partial<NoInfer<State>>;
  /** Builds the run's output from the last state. By default it is that state. A subgraph does not use it. */
  output?(state: NoInfer<State>): Output;
  /** The maximum number of rounds, which stops an endless loop. Default 50. */
  rounds?: number;
}

/** A state graph, which can also be a node of another. */
// biome-ignore lint/suspicious/noExplicitAny: `Graph` alone stands for one of any input and output
export interface Graph<Input = any, Output = any> extends Runnable<Input, Output> {
  /** Its nodes and edges, as a Mermaid flowchart. */
  mermaid(): string;
}

type UntypedOptions = GraphOptions<Fields, string, unknown, unknown>;

const subgraphs = new WeakMap<object, Subgraph>();

/** Nodes that update a shared state, along fixed and conditional edges. Nodes that are due together run in parallel. */
export function graph<State extends object, Name extends string, Input = Partial<State>, Output = State>(
  options: GraphOptions<State, Name, Input, Output>,
): Graph<Input, Output> {
  const own = ["state", "reducers", "nodes", "edges", "joins", "input", "output", "rounds"];
  const shared = askingAcrossSteps(sharedOptions("graph", options, own));
  const { input, output } = options as unknown as UntypedOptions;
  const program = compile(options as unknown as UntypedOptions);
  const { shape, schema } = program;

  const main = workflow({
    ...shared,
    async run(given, ctx) {
      const first = input ? input(given) : isObject(given) ? fromStored(given) : given;
      const { state, stopReason } = await runGraph(program, ctx, checkedUpdate(schema, first, "The graph's input"));
      const value = output ? output(state) : state;
      return ctx.result({ text: asText(value), output: value, stopReason });
    },
  });
  if (!input && !shared.inputSchema) keepUndefinedInput(main, schema);
  const asNode = workflow({
    ...shared,
    inputSchema: undefined,
    async run(given: Fields, ctx) {
      const { applied, stopReason } = await runGraph(program, ctx, fromStored(given));
      if (stopReason)
        throw new StepwellError(
          "too_many_rounds",
          `The subgraph "${main.name}" did not end. Check its loops, or raise its rounds.`,
        );
      return applied.map(toStored);
    },
  });
  const result = { ...main, mermaid: () => toMermaid(shape) };
  subgraphs.set(result, { shape, schema, asNode });
  return result as Graph;
}

/** The nodes and edges of a graph, or `undefined` for any other value. */
export const shapeOfGraph = (result: object): Shape | undefined => subgraphs.get(result)?.shape;

/** A workflow's input becomes JSON before its code runs, so the fields that are `undefined` have to be noted earlier. */
function keepUndefinedInput(runnable: Runnable, schema: StateSchema): void {
  const definition = requireDefinition(runnable);
  const { accept } = definition;
  definition.accept = (given, newId) =>
    accept(isObject(given) ? { ...given, ...toStored(sharedWith(schema, given)) } : given, newId);
}

function compile({ state, reducers = {}, nodes, edges, joins = [], rounds = 50 }: UntypedOptions): Program {
  if (![state, nodes, edges].every(isObject))
    throw invalidOption("A graph needs state, nodes and edges, each an object.");
  if (Object.hasOwn(state, UNDEFINED_FIELDS))
    throw invalidOption(`A graph's state cannot have a field named "${UNDEFINED_FIELDS}".`);
  checkCounts("graph", { rounds });
  checkOptions(reducers, Object.keys(state), "the reducers of a graph");
  const code: Program["nodes"] = new Map(
    Object.entries(nodes).map(([name, node]) => [name, nodeOf(name, node, state)]),
  );
  const choosers: Program["choosers"] = new Map();
  const targets: Shape["edges"] = new Map();
  for (const [name, edge] of Object.entries(edges)) {
    const { to, choose } = (edge ?? {}) as Extract<typeof edge, { to: unknown }>;
    const isChosen = isObject(edge) || typeof edge === "function";
    if (isChosen && !(Array.isArray(to) && typeof choose === "function"))
      throw invalidOption(
        `The edge from "${name}" must be a name, a list of names, or { to: [names], choose(state) }.`,
      );
    if (isChosen) choosers.set(name, choose);
    targets.set(name, { to: isChosen ? to : [edge as Targets<string>].flat(), isChosen });
  }
  const inner = new Map([...code].map(([name, node]) => [name, typeof node === "function" ? undefined : node.shape]));
  const shape = checkedShape({ nodes: inner, edges: targets, joins });
  const schema = { initial: state, reducers: new Map(Object.entries(reducers)) };
  return { shape, schema, nodes: code, choosers, schedule: scheduler(shape), rounds };
}

function nodeOf(name: string, node: UntypedOptions["nodes"][string], state: Fields) {
  if (typeof node === "function") return node;
  const inner = subgraphs.get(node);
  if (!inner)
    throw invalidOption(
      `The node "${name}" must be a function or a graph. For an agent, write (state, ctx) => ctx.run(…).`,
    );
  if (Object.keys(sharedWith(inner.schema, state)).length === 0)
    throw invalidOption(`The subgraph "${name}" shares no field of its state with the graph around it.`);
  return inner;
}
