import "./page.css";
import { describeIncomplete } from "../../../core/thread/outcome.ts";
import type { Span } from "../../../core/thread/spans.ts";
import type { Trace } from "../../server/trace.ts";
import { linkTo, setQuery, useAddress } from "../address.ts";
import { api, type Me } from "../api.ts";
import { Markdown } from "../components/markdown.tsx";
import { Await, Failure, Figures } from "../components/states.tsx";
import { WaitsFor } from "../components/waits-for.tsx";
import { useData } from "../data.ts";
import { describeCost, describeTime, displayText, number } from "../format.ts";
import { useThreadChanges } from "../live.ts";
import { RequestCard } from "../request/card.tsx";
import { ContextPlot } from "./context-plot.tsx";
import { DiagramView } from "./diagram.tsx";
import { Heading } from "./heading.tsx";
import { Provenance } from "./provenance.tsx";
import { SpanPanel } from "./span-panel.tsx";
import { Waterfall } from "./waterfall.tsx";

/** The milliseconds between loads. Someone else may resume a failed run, or settle a call of a cancelled one. */
const POLL = { queued: 1000, running: 1000, paused: 2500, failed: 3000, cancelled: 10_000, done: 30_000 };

export function RunPage({ id, me }: { id: string; me: Me }) {
  const loaded = useData(["run", id], () => api.request<Trace>("GET", `runs/${encodeURIComponent(id)}/trace`), {
    every: (trace) => POLL[trace?.run.status ?? "done"],
  });
  const { outcome, threadId } = loaded.value?.run ?? {};
  useThreadChanges(outcome ? undefined : threadId);
  return <Await loaded={loaded}>{(trace) => <RunView trace={trace} me={me} />}</Await>;
}

/** The step that a page opens at, and follows until another is chosen: the one that has failed, or else the latest. */
function focusOf({ spans, run, diagnosis }: Trace): Span | undefined {
  const at = (path: string | undefined) => spans.find((span) => span.path === path);
  if (run.error) return at(run.error.path) ?? spans.findLast(({ error }) => error) ?? spans.at(-1);
  if (!run.outcome) return spans.findLast(({ status }) => status === "running" || status === "waiting") ?? spans.at(-1);
  return at(diagnosis?.path) ?? spans.findLast(({ kind }) => kind === "model") ?? spans.at(-1);
}

function RunView({ trace, me }: { trace: Trace; me: Me }) {
  const { run, spans, diagrams, diagnosis, input, duration, requests, progress, retry, behind } = trace;
  const { id, status, usage, error, text, outcome, stopReason, createdAt, updatedAt } = run;
  const picked = useAddress().query.span;
  const selected = spans.find(({ path }) => path === picked) ?? focusOf(trace);
  const select = (span: string) => setQuery({ span }, { replace: picked !== undefined });
  const turns = spans.filter(({ kind }) => kind === "model");
  const scope = turns.some((turn) => turn.scope === selected?.scope) ? selected?.scope : turns[0]?.scope;
  const elapsed = updatedAt - createdAt;
  return (
    <div class="stack">
      <Heading trace={trace} me={me} />
      <Provenance trace={trace} />
      <Failure error={error && new Error(error.message)} />
      {retry?.refusal && <p class="soft">{retry.refusal}</p>}
      {retry?.wasInVain && <p class="notice">The run was tried again, and failed before it reached a new step.</p>}
      {outcome === "incomplete" && <p class="notice">{describeIncomplete("The run", stopReason)}</p>}
      {diagnosis && (
        <p class="notice">
          Likely block: <b>{diagnosis.block}</b>. {displayText(diagnosis.evidence)}
        </p>
      )}
      {behind && (
        <p class="notice">
          The run is waiting for <a href={linkTo("runs", behind)}>an earlier run</a> of its thread.
        </p>
      )}
      {status === "queued" && !behind && <p class="notice">The run is waiting for a free worker that has its agent.</p>}
      {trace.status === "interrupted" && (
        <p class="notice">The run's worker has stopped. The run is waiting for another worker that has its agent.</p>
      )}
      {status === "paused" && <WaitsFor run={run} />}
      {run.background?.map(({ toolCallId, tool }) => (
        <p key={toolCallId} class="notice">
          In the background: <b>{displayText(tool)}</b> {displayText(progress[toolCallId] ?? "")}
        </p>
      ))}
      <Figures
        of={{
          Time: describeTime(duration),
          "With pauses": elapsed - duration > 1000 && describeTime(elapsed),
          Turns: number(turns.length),
          "Tokens in": number(usage.inputTokens),
          "Tokens out": number(usage.outputTokens),
          "Cache hits": usage.inputTokens > 0 && `${Math.round((100 * usage.cacheReadTokens) / usage.inputTokens)}%`,
          Cost: describeCost(usage),
        }}
      />
      <div class="pair">
        {/* biome-ignore-start lint/a11y/noNoninteractiveTabindex: what scrolls has to be within reach of the keyboard */}
        <section class="card words" aria-label="Input" tabIndex={0}>
          <h2>Input</h2>
          <p class="plain">{displayText(input)}</p>
        </section>
        <section class="card words" aria-label="Answer" tabIndex={0}>
          <h2>{outcome === "incomplete" ? "Incomplete answer" : status === "done" ? "Answer" : "Latest reply"}</h2>
          {text ? <Markdown text={text} /> : <p class="soft">None.</p>}
        </section>
        {/* biome-ignore-end lint/a11y/noNoninteractiveTabindex: see above */}
      </div>
      {requests.length > 0 && (
        <div class="narrow stack">
          {requests.map((details) => (
            <RequestCard key={details.request.id} details={details} me={me} keepsHeight />
          ))}
        </div>
      )}
      {diagrams.map((diagram) => (
        <DiagramView key={diagram.title} diagram={diagram} onSelect={select} />
      ))}
      {selected && (
        <div class="inspect">
          <div class="stack">
            <Waterfall {...{ spans, progress }} now={updatedAt} selected={selected.path} onSelect={select} />
            <ContextPlot spans={spans} scope={scope} />
          </div>
          <SpanPanel key={selected.path} runId={id} span={selected} onFork={() => select(selected.path)} />
        </div>
      )}
    </div>
  );
}
