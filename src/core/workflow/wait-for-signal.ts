import { type Duration, toMillis } from "../../util/duration.ts";
import { StepwellError, toError, toFailure } from "../../util/errors.ts";
import { type Json, toJson } from "../../util/json.ts";
import { checkOptions } from "../../util/options.ts";
import { clip } from "../../util/text.ts";
import type { Frame } from "../call/definition.ts";
import { type AwaitedSignal, awaitSignal, checkSignalName } from "../call/signal.ts";
import type { Scope } from "../engine/scope.ts";
import type { SignalWait } from "../journal/events.ts";
import type { LabelOf } from "../thread/records.ts";
import { type Schema, type Validator, validatorFor } from "../tool/schema.ts";

/** Which signal a workflow waits for. */
export interface WaitForSignalOptions<S extends Schema = Schema, Default = never> {
  /** The signal's name. Put an id in it, so that it reaches the right run. */
  name: string;
  /** The schema that the payload must match. A payload that does not match is reported, and the wait stays open. */
  schema?: S;
  /** After this long the result is `default`. Without a `default`, the wait throws. */
  timeout?: Duration;
  default?: Default;
  /** The payload comes from outside, and may hold instructions. */
  untrusted?: boolean;
}

/** A wait is a scope, whose value is the payload that it has accepted. It has no value if it gives the default. */
export async function waitForSignal(
  frame: Frame,
  scope: Scope,
  key: string,
  options: WaitForSignalOptions<Schema, unknown>,
): Promise<unknown> {
  checkOptions(options, ["name", "schema", "timeout", "default", "untrusted"], `the wait "${key}"`);
  checkSignalName(options.name);
  const name = options.name.toWellFormed();
  const validator = options.schema && validatorFor(options.schema, `the signal of "${key}"`);
  const timeout = options.timeout === undefined ? undefined : toMillis(options.timeout, `The timeout of "${key}"`);
  const timedOut = () => new StepwellError("timeout", `The signal "${name}" did not arrive in time.`, { value: name });
  const label: LabelOf<"signal"> = { kind: "signal", meta: { name, ...(options.untrusted && { untrusted: true }) } };
  const body = async (inner: Scope) => {
    const payload = await firstValid(frame, inner, { name, timeout }, validator);
    if (payload === undefined && options.default === undefined) throw timedOut();
    return payload;
  };
  const { value, error } = await scope.scope<Json | undefined>(key, body, label);
  if (error) throw toError(error);
  if (value === undefined) return options.default === undefined ? Promise.reject(timedOut()) : options.default;
  const checked = validator && (await scope.execution.hold(validator.check(toJson(value))));
  // A payload that was accepted stands, whatever today's schema says.
  return checked && !checked.problems ? checked.value : toJson(value);
}

/** The first payload that fits, or nothing once the time is up. */
async function firstValid(
  frame: Frame,
  scope: Scope,
  awaited: AwaitedSignal,
  validator: Validator | undefined,
): Promise<Json | undefined> {
  for (let round = 1, replaces: SignalWait | undefined; ; round++) {
    const { answer = null, expired } = await awaitSignal(frame, scope, `wait/${round}`, { ...awaited, replaces });
    if (expired) return undefined;
    if (!scope.lookUp(`rejected/${round}`) && !scope.lookUp(`wait/${round + 1}`)) {
      const { problems } = validator ? await scope.execution.hold(validator.check(toJson(answer))) : {};
      if (!problems) return answer;
      reject(frame, scope, `rejected/${round}`, awaited.name, problems);
    }
    replaces = scope.lookUp(`wait/${round}`)?.request as SignalWait;
  }
}

function reject({ run, services }: Frame, scope: Scope, key: string, name: string, problems: readonly string[]): void {
  const why = clip(problems.join("; "), 1000).replace(/\.$/, "");
  const message = `The signal "${name}" does not fit its schema, and was dropped: ${why}. The wait is still open.`;
  const error = new StepwellError("invalid_signal", message.toWellFormed(), { value: run.runId });
  const label: LabelOf<"rejection"> = { kind: "rejection" };
  scope.settle(key, label, { error: scope.execution.failure(toFailure(error), scope.place(key).path) });
  services.onError(error);
}
