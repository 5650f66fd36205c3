import { useEffect, useState } from "preact/hooks";
import type { CallItem, Exchange } from "../../server/exchange.ts";
import type { RunItem } from "../../server/session.ts";
import { linkTo } from "../address.ts";
import { api, type Me, newKey, threadPath } from "../api.ts";
import { Failure } from "../components/states.tsx";
import { WaitsFor } from "../components/waits-for.tsx";
import { useAction, useData } from "../data.ts";
import { displayText, humanize } from "../format.ts";
import { RequestCard } from "../request/card.tsx";
import { Message } from "./message.tsx";

/** The key and the loader of one run of a chat. */
export const exchangeIn = (threadId: string, runId: string) =>
  [
    ["run", runId, "exchange"],
    () => api.request<Exchange>("GET", threadPath(threadId, "exchange"), { query: { runId } }),
  ] as const;

interface Props {
  run: RunItem;
  me: Me;
  /** Whether the caller speaks as the thread's user. */
  isUser: boolean;
  /** No later message of the user follows it. */
  isLast: boolean;
  /** No operator has the thread, or has written after it. */
  mayRewind: boolean;
  /** Is called when it may have grown. */
  onChange(): void;
}

/** One run of a chat. */
export function ExchangeView({ run, me, isUser, isLast, mayRewind, onChange }: Props) {
  const { id, threadId, displayStatus } = run;
  const { value, error } = useData(...exchangeIn(threadId, id), {
    isCurrent: ({ isFinal, status }) => isFinal && status === displayStatus,
    every: displayStatus === "paused" ? 3000 : 1000,
  });
  const action = useAction();
  const [isEditing, setEditing] = useState(false);
  // A second try after a broken connection must not drop the run that the first has started.
  const [key] = useState(newKey);
  useEffect(onChange, [value]);
  if (!value) return <Failure error={error} />;
  const { items, activity, problem, origin, status, isResumable } = value;
  const [mayRegenerate, mayEdit] = [mayRewind && value.mayRegenerate, mayRewind && value.mayEdit];
  // The model may already have the results of a report's calls, and then the report says nothing.
  if (run.reportFor && items.length === 0 && !problem && !activity) return null;

  const regenerate = (text?: string) =>
    action.act(() => api.request("POST", threadPath(threadId, "regenerate"), { body: { runId: id, text, key } }));
  const button = (label: string, onClick: () => unknown) => (
    <button key={label} type="button" class="quiet" disabled={action.isBusy} onClick={onClick}>
      {label}
    </button>
  );
  const isUnfinished = ["queued", "running", "paused", "interrupted"].includes(status);
  const doing =
    { queued: "Waiting for its turn", interrupted: "Interrupted, and waiting for a worker" }[status as string] ??
    activity;
  const retry = isResumable ? () => action.act(() => api.resume(id)) : mayRegenerate && (() => regenerate());
  const [said] = items;
  return (
    <article class="exchange">
      {origin && <p class="soft foot">{displayText(origin)}</p>}
      {items.map(({ key, ...item }) => {
        if (item.kind === "call") return <Call key={key} {...item} />;
        if (item.kind === "request") {
          // An operator must not answer in the user's name.
          const mayDecide = item.mayDecide && (isUser || item.request.kind !== "question");
          return <RequestCard key={key} details={{ ...item, mayDecide }} me={me} />;
        }
        return isEditing && key === said?.key ? (
          <Editor
            key={key}
            text={item.text}
            isBusy={action.isBusy}
            onSave={regenerate}
            onClose={() => setEditing(false)}
          />
        ) : (
          <Message key={key} {...item} />
        );
      })}
      {status === "paused" && <WaitsFor run={value} />}
      <Failure error={problem ? new Error(problem) : undefined} />
      <Failure error={action.error} />
      <p class="soft foot">
        {doing && (
          <span role="status" class="busy">
            {error ? "Not connected. Trying again" : humanize(doing)}…
          </span>
        )}
        {isUnfinished && (isUser || me.admin) && button("Stop", () => action.act(() => api.cancel(id)))}
        {isUser && isLast && problem && retry && button("Retry", retry)}
        {isUser && isLast && !problem && !isUnfinished && mayRegenerate && button("Regenerate", () => regenerate())}
        {isUser && mayEdit && said?.kind === "user" && !isEditing && button("Edit message", () => setEditing(true))}
        {me.admin && <a href={linkTo("runs", id)}>Open trace</a>}
      </p>
    </article>
  );
}

function Editor({
  text,
  isBusy,
  onSave,
  onClose,
}: {
  text: string;
  isBusy: boolean;
  onSave(text: string): void;
  onClose(): void;
}) {
  return (
    <form
      class="stack inset"
      onSubmit={(event) => {
        event.preventDefault();
        onSave(String(new FormData(event.currentTarget).get("text")));
      }}
    >
      <textarea name="text" aria-label="Edited message" rows={3} required defaultValue={text} />
      <p class="soft">This replaces the message and all that follows it. What the agent has done is not undone.</p>
      <div class="buttons">
        <button type="submit" class="primary" disabled={isBusy}>
          Send again
        </button>
        <button type="button" onClick={onClose}>
          Cancel
        </button>
      </div>
    </form>
  );
}

function Call({ name, input, isNested, isInBackground, progress, result, hasFailed }: CallItem) {
  const state = result === undefined && [isInBackground && "pending", progress].filter(Boolean).join(": ");
  const [tone, sign] = result === undefined ? ["soft", "…"] : hasFailed ? ["bad", "✗"] : ["good", "✓"];
  return (
    <details class={`call ${isNested ? "nested" : ""}`}>
      <summary>
        <span class={tone}>{sign}</span> <b>{displayText(name)}</b>{" "}
        {state && <span class="busy">{displayText(state)} </span>}
        <span class="soft">{displayText(input)}</span>
      </summary>
      <pre>{displayText(input, 2)}</pre>
      {result !== undefined && <pre>{displayText(result)}</pre>}
    </details>
  );
}
