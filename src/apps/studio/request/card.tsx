import "./card.css";
import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Decision, Request } from "../../../index.ts";
import type { RequestDetails } from "../../server/request-details.ts";
import { api, type Me } from "../api.ts";
import { Fields } from "../components/fields.tsx";
import { Failure } from "../components/states.tsx";
import { useAction } from "../data.ts";
import { describeTime, displayText, humanize } from "../format.ts";
import { DecisionForm } from "./decision-form.tsx";

const KINDS: Record<Request["kind"], [open: string, closed: string]> = {
  approval: ["Needs approval", "Approval"],
  in_doubt: ["Did this happen?", "Call in doubt"],
  blocked: ["Cannot continue", "Blocked run"],
  question: ["Question", "Question"],
  limit: ["Limit reached", "Limit"],
  escalation: ["Needs an operator", "Escalation"],
  client_tool: ["Waits for the user's app", "Call in the user's app"],
};

interface Props {
  details: RequestDetails;
  me: Me;
  /** A line about its run. */
  about?: ComponentChildren;
  /** What helps to decide it. */
  children?: ComponentChildren;
  /** It does not shrink once it is decided, which would move the next card's buttons under the pointer. */
  keepsHeight?: boolean;
  onDecided?(decision: Decision): void;
}

/** Green is for a yes that has led to what was wanted. */
function toneOf({ status, outcome, isAskedAgain }: RequestDetails): string {
  if (status === "denied" || outcome === "failed" || outcome === "in-doubt") return "bad";
  const hasWorked = outcome === undefined ? !isAskedAgain : outcome === "succeeded";
  return (status === "approved" || status === "answered") && hasWorked ? "good" : "soft";
}

/** A request's heading, and what its question says beyond that. */
function wordsOf({ kind, question, description, tool }: Request): [title: string, rest: string] {
  const asked = description === undefined ? question : question.slice(`${description} · `.length);
  const plain = `Run ${tool}?`;
  if (kind === "approval" && tool && asked.startsWith(plain))
    return [description ?? humanize(tool), asked.slice(plain.length).trim()];
  return description === undefined ? [asked, ""] : [description, asked];
}

/** Something that a run needs from a person, with the means to decide it. All that it says of the outcome is the server's. */
export function RequestCard({ details, me, about, children, keepsHeight, onDecided }: Props) {
  const { request, status, summary, explanation, mayDecide } = details;
  const { id, kind, input, approvers, approvals = 0, approvedBy = [], role, expiresAt, revision = 0 } = request;
  const action = useAction();
  const [isEditing, setEditing] = useState(false);
  /** The revision of the arguments that this person has had the chance to read. */
  const [readRevision, setReadRevision] = useState(revision);
  /** Set if someone else had made the same decision. */
  const [unrecorded, setUnrecorded] = useState<{ reason?: string }>();
  const [hasTyped, setTyped] = useState(false);
  const card = useRef<HTMLElement>(null);
  const isOpen = status === "open";
  const hasApproved = me.userId !== undefined && approvedBy.includes(me.userId);
  const [title, rest] = wordsOf(request);
  const heading = KINDS[kind][isOpen ? 0 : 1];
  const hasForm = mayDecide && revision === readRevision;

  useLayoutEffect(() => {
    if (!keepsHeight || !card.current) return;
    const { style } = card.current;
    if (hasForm && !hasApproved) style.minHeight = "";
    style.minHeight = `${card.current.getBoundingClientRect().height}px`;
  });

  const decide = (make: () => Decision) =>
    action.act(async () => {
      const decision = make();
      const decided = await api.decide(id, { ...decision, revision });
      setTyped(false);
      if (decided.alreadyDecided) setUnrecorded({ reason: decision.reason });
      else onDecided?.(decision);
      setReadRevision(decided.revision ?? 0);
    });

  return (
    <section
      ref={card}
      class={`card request stack ${isOpen ? "" : "closed"}`}
      aria-label={`${heading}: ${title}`}
      onInput={() => setTyped(true)}
      // The first click of a double click can move another button under the pointer.
      onClickCapture={(event) => {
        if (event.detail < 2 || !(event.target as Element).closest(".buttons")) return;
        event.preventDefault();
        event.stopPropagation();
      }}
    >
      <div>
        <p class="kind">
          {heading}
          {approvers && ` · ${approvals} of ${approvers} approvals`}
          {isOpen && role && ` · needs the role ${displayText(role)}`}
          {isOpen && expiresAt && ` · expires in ${describeTime(Math.max(0, expiresAt - Date.now()))}`}
        </p>
        <h2>{displayText(title)}</h2>
        {about && <p class="soft">{about}</p>}
      </div>
      {explanation && (
        <blockquote class="explanation plain">
          <b>The agent says: </b>
          {displayText(explanation)}
        </blockquote>
      )}
      {children}
      {rest && <p class="notice">{displayText(rest)}</p>}
      {!(hasForm && isEditing) && kind !== "question" && input !== undefined && <Fields of={input} />}
      {isOpen && approvals > 0 && <p class={revision ? "notice" : "soft"}>{displayText(summary)}</p>}
      {hasForm && (
        <DecisionForm
          key={`${revision} ${hasApproved}`}
          {...{ request, hasApproved, decide }}
          isBusy={action.isBusy}
          onEditing={setEditing}
        />
      )}
      {mayDecide && !hasForm && !action.isBusy && (
        <div class="buttons">
          <button
            type="button"
            onClick={() => {
              setReadRevision(revision);
              setTyped(false);
            }}
          >
            I have read the new arguments
          </button>
        </div>
      )}
      {isOpen && !mayDecide && <p class="soft">This request is waiting for someone who is allowed to decide it.</p>}
      {!isOpen && (
        <p role="status" class={`outcome ${toneOf(details)}`}>
          {displayText(summary)}
        </p>
      )}
      {unrecorded && (
        <p role="alert" class="notice">
          Someone else had decided it first, so your decision was not recorded.
          {unrecorded.reason && ` Your reason was not recorded either: “${displayText(unrecorded.reason)}”`}
        </p>
      )}
      {hasTyped && !hasForm && !action.isBusy && !action.error && (
        <p class="notice">The request changed while you were typing, so what you typed was not recorded.</p>
      )}
      <Failure error={action.error} />
    </section>
  );
}
