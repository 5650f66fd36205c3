import { useLayoutEffect, useState } from "preact/hooks";
import type { Decision, Request } from "../../../index.ts";
import { parseJson } from "../../../util/json.ts";
import { Controls, type Field, fieldsOf, schemaOf, valuesOf } from "../components/form.tsx";

type Values = Record<string, unknown>;

/** One way to decide. With `fields`, its button opens them, and `confirm` is the label of the one that sends them. */
interface Choice {
  label: string;
  style?: "primary" | "danger";
  fields?: Field[];
  confirm?: string;
  /** Its fields stand in for the arguments. */
  isEdit?: boolean;
  decision(values: Values): Decision;
}

const field = (name: string, type: string, description: string, value?: unknown): Field => ({
  name,
  value,
  schema: { type, description },
});

const approval = (label: string): Choice => ({ label, style: "primary", decision: () => ({ approve: true }) });

const denial = (label: string, confirm: string, whoReads: string): Choice => ({
  ...{ label, confirm, style: "danger" },
  fields: [field("reason", "string", whoReads)],
  decision: ({ reason }) => ({ approve: false, reason: reason as string | undefined }),
});

const DENY = denial("Deny", "Confirm denial", "The agent is told this, and may tell the user.");
const DECLINE = denial("Decline", "Confirm declining", "The agent is told this.");
const STOP = denial("Stop the run", "Confirm stopping", "The reason is kept in the audit trail.");

const UNITS: Record<string, string> = { usd: "dollars", time: "seconds", toolCalls: "tool calls" };

function raising({ name, max }: NonNullable<Request["limit"]>): Choice {
  const scale = name === "time" ? 1000 : 1;
  const unit = `The run's new total, in ${UNITS[name] ?? name}. It is now ${max / scale}.`;
  return {
    ...{ label: "Set a limit", confirm: "Raise the limit" },
    fields: [{ ...field("limit", "number", unit), isRequired: true }],
    decision: ({ limit }) => ({ limits: { [name]: Number(limit) * scale } }),
  };
}

function choicesOf({ kind, schema, input, limit }: Request, hasApproved: boolean): Choice[] {
  switch (kind) {
    case "approval": {
      const fields = fieldsOf(schema, input);
      const edit: Choice = {
        ...{ label: "Edit", confirm: "Approve with changes", fields, isEdit: true },
        decision: (values) => ({ approve: true, input: values }),
      };
      return hasApproved ? [DENY] : [approval("Approve"), ...(fields.length > 0 ? [edit] : []), DENY];
    }
    case "in_doubt":
      return [
        {
          ...{ label: "Yes, it happened", confirm: "Confirm that it happened" },
          fields: [
            field("result", "string", "The call's result, such as a receipt number, as text or JSON. Optional."),
          ],
          decision: ({ result }) => ({
            happened: true,
            output: result ? (parseJson(String(result)) ?? result) : undefined,
          }),
        },
        { label: "No, it did not", decision: () => ({ happened: false }) },
      ];
    case "limit":
      return !limit || limit.name === "budget"
        ? [approval("Try again"), STOP]
        : [approval("Double the limit"), raising(limit), STOP];
    case "blocked":
      return [approval("Try again"), STOP];
    case "escalation":
      return [approval("Take over"), { label: "Leave it to the agent", decision: () => ({ approve: false }) }];
    default:
      return [DECLINE];
  }
}

/** A question's form is open from the start. */
function answering({ schema }: Request): Choice {
  const isObject = schema?.type === "object";
  return {
    label: "Send answer",
    fields: isObject ? fieldsOf(schema, undefined) : [{ name: "answer", schema: schemaOf(schema), isRequired: true }],
    decision: (values) => ({ answer: isObject ? values : values.answer }),
  };
}

const ADVICE: Partial<Record<Request["kind"], string>> = {
  in_doubt:
    "The call crashed, threw or timed out, and may have taken effect. Please look in the other system before you answer.",
  escalation: "No model answers this conversation until it is handed back.",
};

interface Props {
  request: Request;
  /** The caller is one of several approvers, and has approved. */
  hasApproved: boolean;
  isBusy: boolean;
  decide(make: () => Decision): void;
  onEditing(isEditing: boolean): void;
}

/** The buttons and fields with which a request is decided. */
export function DecisionForm({ request, hasApproved, isBusy, decide, onEditing }: Props) {
  const [label, setLabel] = useState<string>();
  const choices = choicesOf(request, hasApproved);
  const opened = choices.find((choice) => choice.label === label);
  const shown = opened ?? (request.kind === "question" ? answering(request) : undefined);
  useLayoutEffect(() => onEditing(opened?.isEdit === true), [opened?.isEdit]);
  const choose = (choice: Choice) => (choice.fields ? setLabel(choice.label) : decide(() => choice.decision({})));
  return (
    <form
      class="stack"
      onSubmit={(event) => {
        event.preventDefault();
        const form = event.currentTarget;
        if (shown) decide(() => shown.decision(valuesOf(form, shown.fields ?? [])));
      }}
    >
      {ADVICE[request.kind] && <p>{ADVICE[request.kind]}</p>}
      {shown?.fields && <Controls key={shown.label} fields={shown.fields} />}
      <div class="buttons">
        {shown && (
          <button key={`send ${shown.label}`} type="submit" class={shown.style ?? "primary"} disabled={isBusy}>
            {shown.confirm ?? shown.label}
          </button>
        )}
        {opened ? (
          <button key="back" type="button" disabled={isBusy} onClick={() => setLabel(undefined)}>
            Back
          </button>
        ) : (
          choices.map((choice) => (
            <button
              key={choice.label}
              type="button"
              class={choice.fields ? undefined : choice.style}
              disabled={isBusy}
              onClick={() => choose(choice)}
            >
              {choice.label}
            </button>
          ))
        )}
      </div>
    </form>
  );
}
