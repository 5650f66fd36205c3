import type { SentRequest } from "../../../core/thread/values.ts";
import { parseLossless } from "../../../util/long-numbers.ts";
import type { SpanDetails } from "../../server/trace.ts";
import { linkTo } from "../address.ts";
import { api } from "../api.ts";
import { Controls, type Field, valuesOf } from "../components/form.tsx";
import { Failure } from "../components/states.tsx";
import { useAction } from "../data.ts";
import { displayText } from "../format.ts";

/** Forks a run from a turn. Only edited fields are sent. */
export function ForkForm({
  runId,
  span,
  prompt,
  onClose,
}: {
  runId: string;
  span: SpanDetails;
  prompt: SentRequest;
  onClose(): void;
}) {
  const { isBusy, error, act } = useAction();
  const last = prompt.messages.at(-1);
  const results = last?.role === "tool" ? last.content : [];
  const text = (name: string, description: string, value?: string): Field => ({
    name,
    value,
    schema: { type: "string", description },
  });
  const fields = [
    text("instructions", "Replaces the agent's instructions. Middleware still adds its part.", span.ownInstructions),
    ...results.map(({ toolName, output }, index) =>
      text(`result ${index + 1}`, `The result of ${toolName}.`, displayText(output.value, 2)),
    ),
    ...(span.scope === undefined
      ? [text("message", span.name === "turn 1" ? "Replaces the run's input." : "An additional message from the user.")]
      : []),
    text("model", "The name of another model, such as local."),
  ];

  const fork = (form: HTMLFormElement) =>
    act(async () => {
      const values = valuesOf(form, fields) as Record<string, string | undefined>;
      const edited = (name: string) =>
        values[name] === fields.find((field) => field.name === name)?.value ? undefined : (values[name] ?? "");
      const changed = results.flatMap(({ toolCallId, output }, index) => {
        const given = edited(`result ${index + 1}`);
        return given === undefined ? [] : [[toolCallId, output.type === "json" ? parseLossless(given) : given]];
      });
      const { id } = await api.fork(runId, {
        turn: span.path,
        instructions: edited("instructions"),
        input: values.message,
        model: values.model,
        results: Object.fromEntries(changed),
      });
      location.assign(linkTo("runs", id));
    });

  return (
    <form
      class="stack inset"
      aria-label="Fork"
      onSubmit={(event) => {
        event.preventDefault();
        void fork(event.currentTarget);
      }}
    >
      <p class="soft">
        A fork is a new run that repeats this turn. It does not execute writes, and this run is not changed.
      </p>
      <Controls fields={fields} />
      <Failure error={error} />
      <div class="buttons">
        <button type="submit" class="primary" disabled={isBusy}>
          Start fork
        </button>
        <button type="button" onClick={onClose}>
          Cancel
        </button>
      </div>
    </form>
  );
}
