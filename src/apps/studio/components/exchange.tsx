import type { ListedRun } from "../../../index.ts";
import { linkTo } from "../address.ts";
import { api, type Me } from "../api.ts";
import { useAction } from "../data.ts";
import { displayText } from "../format.ts";
import { Markdown } from "./markdown.tsx";
import { RequestCard } from "./request-card.tsx";
import { Failure } from "./states.tsx";
import type { CallItem, Transcript } from "./transcript.ts";

interface Props {
  run: ListedRun;
  transcript: Transcript;
  /** An earlier run has the thread. */
  isBehind: boolean;
  me: Me;
}

/** One run of a chat. */
export function Exchange({ run, transcript, isBehind, me }: Props) {
  const { items, activity, problem, origin, hasStarted, hasLeftThread, isOver } = transcript;
  const { error, act } = useAction();
  // The model may have heard of a report's calls already, and then the report says nothing.
  if (run.reportFor && items.size === 0 && !problem && !activity) return null;
  const isWaiting = isBehind && !hasStarted && !isOver;
  return (
    <article class="exchange">
      {origin && <p class="soft foot">{displayText(origin)}</p>}
      {[...items].map(([key, item]) => {
        if (item.kind === "request") return <RequestCard key={key} request={item.request} me={me} owner={run} />;
        if (item.kind === "call") return <Call key={key} {...item} />;
        return item.kind === "user" ? (
          <p key={key} class="said plain">
            {displayText(item.text)}
          </p>
        ) : (
          <Markdown key={key} text={item.text} />
        );
      })}
      <Failure error={error ?? (problem ? new Error(problem) : undefined)} />
      <p class="soft foot">
        {isWaiting ? (
          <span>This waits until the message before it is done.</span>
        ) : (
          activity && (
            <span role="status" class="busy">
              {activity}…
            </span>
          )
        )}
        {(activity || (hasLeftThread && !isOver)) && (
          <button type="button" class="quiet" onClick={() => act(() => api.cancel(run.id))}>
            Stop
          </button>
        )}
        {me.admin && hasStarted && <a href={linkTo("runs", run.id)}>Open trace</a>}
      </p>
    </article>
  );
}

function Call({ name, input, isNested, isInBackground, progress, result, hasFailed }: CallItem) {
  const state = result === undefined && [isInBackground && "pending", progress].filter(Boolean).join(": ");
  return (
    <details class={`call ${isNested ? "nested" : ""}`}>
      <summary>
        <span class={hasFailed ? "bad" : "good"}>{result === undefined ? "…" : hasFailed ? "✗" : "✓"}</span>{" "}
        <b>{name}</b> {state && <span class="busy">{displayText(state)} </span>}
        <span class="soft">{displayText(input)}</span>
      </summary>
      <pre>{displayText(input, 2)}</pre>
      {result !== undefined && <pre>{result}</pre>}
    </details>
  );
}
