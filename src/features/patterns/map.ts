import { describeIncomplete, isIncomplete } from "../../extend.ts";
import { type Runnable, StepwellError, type WorkflowContext, workflow } from "../../index.ts";
import { codeOf } from "../../util/errors.ts";
import { asText, isObject } from "../../util/json.ts";
import { safeMessage } from "../../util/safe-error.ts";
import { clip } from "../../util/text.ts";
import { checkCounts, isRunnable, type SharedOptions, sharedOptions } from "./pattern.ts";
import { checkWork, perform, type Work } from "./work.ts";

/** The options of a map. */
export interface MapOptions<Item, Output> extends Omit<SharedOptions, "inputSchema"> {
  /** What is done with each item. */
  each: Work<Item, Output>;
  /** How many items are worked on at once. Default 8. */
  concurrency?: number;
}

/**
 * The outcome of one item. `message` is a fixed text for its `code`. `unsure` means that one of its writes is in doubt,
 * and may have happened. An incomplete item has the code `"incomplete"`, a `stopReason`, and its result so far in `partial`.
 */
export type Mapped<Output> =
  | { output: Output; stopReason?: string; partial?: undefined; error?: undefined }
  | {
      output?: undefined;
      stopReason?: string;
      partial?: Output;
      error: { code: string; message: string; unsure?: true };
    };

/** The outcome of an item that has a result. */
export function toMapped<Output>(output: Output, stopReason: string | undefined): Mapped<Output> {
  if (!isIncomplete({ stopReason })) return stopReason ? { output, stopReason } : { output };
  return { error: { code: "incomplete", message: describeIncomplete("It", stopReason) }, stopReason, partial: output };
}

/** How many results the run's text shows. */
const SHOWN = 20;
const ITEMS = { type: "object", properties: { items: { type: "array", items: {} } }, required: ["items"] };

/** Does the same work on each of many items. An item that fails does not stop the others. */
export function map<Input, Output>(
  options: MapOptions<Input, Output> & { each: Runnable<Input, Output> },
): Runnable<readonly unknown[], Mapped<[Output] extends [undefined] ? string : Output>[]>;
// biome-ignore lint/suspicious/noExplicitAny: a function need not say what its items are
export function map<Item = any, Output = unknown>(
  options: MapOptions<Item, Output>,
): Runnable<readonly Item[], Mapped<Output>[]>;
export function map(options: MapOptions<unknown, unknown>): Runnable {
  const { inputSchema: _, ...shared } = sharedOptions("map", options, ["each", "concurrency"]);
  const { each, concurrency = 8 } = options;
  checkWork(each, 'The "each" option of map()');
  checkCounts("map", { concurrency });

  async function mapOne(item: unknown, index: number, ctx: WorkflowContext): Promise<Mapped<unknown>> {
    try {
      const { output, stopReason } = await perform(ctx, `item-${index + 1}`, each, item);
      return toMapped(output, stopReason);
    } catch (error) {
      const unsure = isObject(error) && error.unsure === true ? true : undefined;
      const code = codeOf(error) ?? "error";
      // An end user reads the output. The text that was thrown is in the item's step, where only an operator does.
      return { error: { code, message: safeMessage(code), unsure } };
    }
  }

  async function run(items: unknown, ctx: WorkflowContext) {
    if (!Array.isArray(items))
      throw new StepwellError("invalid_input", 'The input of map() must be a list, such as ["a", "b"].');
    const output = await ctx.map(items, (item, index) => mapOne(item, index, ctx), { concurrency });
    const failed = output.filter(({ error }) => error).length;
    const lines = output
      .slice(0, SHOWN)
      .map(({ output, error }, index) =>
        clip(`${index + 1}. ${error ? `Failed: ${error.message} (${error.code})` : asText(output)}`, 500),
      );
    const text = [
      ...lines,
      `${output.length - failed} of ${output.length} done${failed > 0 ? `, ${failed} failed` : ""}.`,
    ].join("\n");
    return ctx.result({ text, output, stopReason: failed > 0 ? "items-failed" : undefined });
  }

  // An outage is no item's fault, and would otherwise fail all remaining items.
  const common = { ...shared, onOutage: shared.onOutage ?? "pause", uses: [each].filter(isRunnable) };
  // A tool's input is an object.
  const { asTool } = workflow({ ...common, inputSchema: ITEMS, run: ({ items }, ctx) => run(items, ctx) });
  return { ...workflow({ ...common, run }), asTool } as Runnable;
}
