import "./request-card.css";
import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import type { Decision, Request } from "../../../index.ts";
import { api, type Me } from "../api.ts";
import { useAction } from "../data.ts";
import { describeTime, displayText, humanize } from "../format.ts";
import { Controls, type Field, Fields, fieldsOf, schemaOf, valuesOf } from "./fields.tsx";
import { Failure } from "./states.tsx";

const KINDS = {
  approval: "Needs approval",
  in_doubt: "Did this happen?",
  blocked: "Cannot go on",
  question: "Question",
  limit: "Limit reached",
  escalation: "Needs an operator",
  client_tool: "Waits for the user's app",
};
const REASON: Field[] = [{ name: "reason", schema: { type: "string", description: "The agent is told this." } }];

interface Props {
  request: Request;
  me: Me;
  /** Whose run it is, and a line about it. */
  owner?: { tenantId?: string; userId?: string };
  about?: ComponentChildren;
  /** The request is no longer open, whoever decided it. */
  isClosed?: boolean;
  onDecided?(): void;
}

/** Something that a run needs from a person, with the means to decide it. */
export function RequestCard({ request, me, owner, about, isClosed, onDecided }: Props) {
  const { id, kind, question, tool, input, schema, expiresAt } = request;
  const [mode, setMode] = useState<"edit" | "deny" | "decided" | undefined>();
  const [decided, setDecided] = useState<Request & { alreadyDecided?: string }>();
  const { approvers, role, approvals = 0, approvedBy = [], revision, description } = decided ?? request;
  const { isBusy, error, act } = useAction();
  const isOwn = owner?.userId === me.userId && owner?.tenantId === me.tenantId;
  const hasRight = me.approves === "all" || me.approves === (isOwn ? "own" : "others");
  const hasRole = role === undefined || me.roles?.includes(role);
  const mayDecide = kind === "question" || kind === "client_tool" || (hasRight && hasRole);
  const outcome = mode === "decided" && decided ? outcomeOf(decided) : isClosed && "This has been settled elsewhere.";
  const isObjectAnswer = schema?.type === "object";
  const answer = isObjectAnswer
    ? fieldsOf(schema, undefined)
    : [{ name: "answer", schema: schemaOf(schema), isRequired: true }];
  const fields =
    mode === "deny" ? REASON : mode === "edit" ? fieldsOf(schema, input) : kind === "question" ? answer : [];

  const decide = (make: () => Decision) =>
    act(async () => {
      setDecided(await api.decide(id, { ...make(), revision: request.revision ?? 0 }));
      setMode("decided");
      onDecided?.();
    });
  function decisionOf(form: HTMLFormElement): Decision {
    const values = valuesOf(form, fields);
    if (mode === "deny") return { approve: false, reason: values.reason as string | undefined };
    if (mode === "edit") return { approve: true, input: values };
    return { answer: isObjectAnswer ? values : values.answer };
  }
  const button = (label: string, onClick: () => unknown, style?: string) => (
    <button key={label} type="button" class={style} disabled={isBusy} onClick={onClick}>
      {label}
    </button>
  );
  const submit = (label: string) => (
    <button key={label} type="submit" class={mode === "deny" ? "danger" : "primary"} disabled={isBusy}>
      {label}
    </button>
  );
  const deny = (label: string) => button(label, () => setMode("deny"));
  const buttons = mode
    ? [submit(mode === "deny" ? "Confirm denial" : "Approve with changes"), button("Back", () => setMode(undefined))]
    : {
        approval: [
          button("Approve", () => decide(() => ({ approve: true })), "primary"),
          fieldsOf(schema, input).length > 0 && button("Edit", () => setMode("edit")),
          deny("Deny"),
        ],
        in_doubt: [
          button("Yes, it happened", () => decide(() => ({ happened: true }))),
          button("No, it did not", () => decide(() => ({ happened: false }))),
        ],
        blocked: [button("Try again", () => decide(() => ({ approve: true })), "primary"), deny("Stop the run")],
        question: [submit("Send answer"), deny("Decline")],
        limit: [
          button(
            request.limit?.name === "budget" ? "Try again" : "Double the limit",
            () => decide(() => ({ approve: true })),
            "primary",
          ),
          deny("Stop the run"),
        ],
        escalation: [
          button("Take over", () => decide(() => ({ approve: true })), "primary"),
          button("Leave it to the agent", () => decide(() => ({ approve: false }))),
        ],
        client_tool: [deny("Decline")],
      }[kind];
  const asked = description === undefined ? question : (decided ?? request).question.slice(`${description} · `.length);
  const isPlain = kind === "approval" && tool && asked.startsWith(`Run ${tool}?`);
  const rest = isPlain ? asked.slice(`Run ${tool}?`.length) : description && asked;
  const title = description ?? (isPlain ? humanize(tool) : asked);

  return (
    <form
      class="card request stack"
      aria-label={`${KINDS[kind]}: ${title}`}
      // The first click of a double click can move another card's button under the pointer.
      onClickCapture={(event) => {
        if (event.detail < 2 || !(event.target as Element).closest("button")) return;
        event.preventDefault();
        event.stopPropagation();
      }}
      onSubmit={(event) => {
        event.preventDefault();
        const form = event.currentTarget;
        void decide(() => decisionOf(form));
      }}
    >
      <div>
        <p class="kind">
          {KINDS[kind]}
          {approvers && ` · ${approvals} of ${approvers} approvals`}
          {role && ` · needs the role ${displayText(role)}`}
          {expiresAt && ` · expires in ${describeTime(Math.max(0, expiresAt - Date.now()))}`}
        </p>
        <h2>{displayText(title)}</h2>
        {about && <p class="soft">{about}</p>}
      </div>
      {approvedBy.length > 0 && (
        <p class={revision ? "notice" : "soft"}>
          {revision ? `The arguments were edited by ${displayText(approvedBy[0])}. ` : ""}Approved by{" "}
          {displayText(approvedBy.join(", "))}.
        </p>
      )}
      {rest && <p class="notice">{displayText(rest)}</p>}
      {kind === "in_doubt" && (
        <p>The agent was cut off while it did this. Please look in the other system before you answer.</p>
      )}
      {kind === "escalation" && (
        <p>
          Once you take over, no model answers this conversation until it is handed back, as with{" "}
          <code>stepwell handback</code>.
        </p>
      )}
      {mode !== "edit" && kind !== "question" && input !== undefined && <Fields of={input} />}
      {mayDecide && !outcome && <Controls key={mode} fields={fields} />}
      <Failure error={error} />
      {outcome ? (
        <p role="status" class="good outcome">
          {outcome}
        </p>
      ) : mayDecide ? (
        <div class="buttons">{buttons}</div>
      ) : (
        <p class="soft">It waits for someone who may approve.</p>
      )}
    </form>
  );
}

function outcomeOf({
  kind,
  limit,
  approvers = 1,
  approvals = approvers,
  alreadyDecided,
}: Request & { alreadyDecided?: string }) {
  if (alreadyDecided) return `Someone was first: ${displayText(alreadyDecided)}.`;
  if (limit?.name === "budget") return "Recorded. The run goes on only if the budget has room.";
  if (approvals < approvers) return "Recorded. It waits for another approver.";
  return ["in_doubt", "blocked", "escalation"].includes(kind) ? "Recorded." : "Recorded. The run goes on.";
}
