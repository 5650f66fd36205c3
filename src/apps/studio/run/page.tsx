import "./page.css";
import { useState } from "preact/hooks";
import type { ListedRun, Run } from "../../../index.ts";
import type { Trace } from "../../server/routes/inspect.ts";
import { linkTo } from "../address.ts";
import { api, type Me } from "../api.ts";
import { Markdown } from "../components/markdown.tsx";
import { RequestCard } from "../components/request-card.tsx";
import { Await, Failure, Figures, Status } from "../components/states.tsx";
import { useAction, useData } from "../data.ts";
import { describeCost, describeTime, displayText, number, ownerLabel } from "../format.ts";
import { ContextPlot } from "./context-plot.tsx";
import { DiagramView } from "./diagram.tsx";
import { SpanPanel } from "./span-panel.tsx";
import { Waterfall } from "./waterfall.tsx";

export function RunPage({ id, me }: { id: string; me: Me }) {
  const [every, setEvery] = useState<number>();
  const loaded = useData(
    ["run", id],
    async () => {
      const [run, trace] = await Promise.all([
        api.get(id),
        api.request<Trace>("GET", `runs/${encodeURIComponent(id)}/trace`),
      ]);
      setEvery(({ running: 1000, queued: 1000, paused: 2500 } as Record<string, number>)[run.status]);
      const mayHaveReports = trace.spans.some(({ kind }) => kind === "call");
      const others = mayHaveReports ? await api.runs({ threadId: run.threadId, agent: run.agent, limit: 200 }) : [];
      return { run, trace, reports: others.filter(({ reportFor }) => reportFor === id).reverse() };
    },
    { every },
  );
  return <Await loaded={loaded}>{(value) => <RunView {...value} me={me} reload={loaded.reload} />}</Await>;
}

interface Props {
  run: Run;
  trace: Trace;
  reports: ListedRun[];
  me: Me;
  reload(): void;
}

function RunView({ run, trace, reports, me, reload }: Props) {
  const { id, agent, status, usage, requests, error, forkOf, threadId, text, createdAt, updatedAt } = run;
  const { spans, diagrams, diagnosis, input } = trace;
  const [picked, setPicked] = useState<string>();
  const [saved, setSaved] = useState<string>();
  const action = useAction();
  const selected =
    spans.find(({ path }) => path === (picked ?? diagnosis?.path)) ??
    spans.findLast(({ kind }) => kind === "model") ??
    spans[0];
  const turns = spans.filter(({ kind }) => kind === "model");
  const scope = turns.some((turn) => turn.scope === selected?.scope) ? selected?.scope : turns[0]?.scope;
  const isOver = status === "done" || status === "failed" || status === "cancelled";
  const button = (label: string, work: () => Promise<unknown>) => (
    <button type="button" disabled={action.isBusy} onClick={() => action.act(work)}>
      {label}
    </button>
  );

  async function saveAsTest(): Promise<void> {
    const file = new Blob([JSON.stringify(await api.request("GET", `runs/${id}/recording`), undefined, 1)]);
    const link = Object.assign(document.createElement("a"), {
      href: URL.createObjectURL(file),
      download: `run-${id.slice(0, 8)}.json`,
    });
    link.click();
    URL.revokeObjectURL(link.href);
    setSaved(link.download);
  }

  return (
    <div class="stack">
      <div>
        <div class="title">
          <h1>
            {agent} <Status of={run.outcome === "incomplete" ? run.outcome : status} />
          </h1>
          {!isOver && button("Cancel run", () => api.cancel(id).then(reload))}
          {error && status !== "cancelled" && button("Try again", () => api.resume(id).then(reload))}
          {button("Save as test", saveAsTest)}
        </div>
        <p class="soft">
          <code>{id}</code> · {new Date(createdAt).toLocaleString()}
          {ownerLabel(run, me) && ` · ${ownerLabel(run, me)}`} ·{" "}
          <a href={linkTo("chat", agent, threadId)}>Conversation</a>
          {forkOf && (
            <>
              {" "}
              · <a href={linkTo("runs", forkOf.runId)}>Forked from {forkOf.path}</a>
            </>
          )}
          {run.reportFor && (
            <>
              {" "}
              · <a href={linkTo("runs", run.reportFor)}>The run that it reports for</a>
            </>
          )}
          {reports.map((report, index) => (
            <span key={report.id}>
              {" "}
              · <a href={linkTo("runs", report.id)}>Report {index + 1}</a>
            </span>
          ))}
        </p>
      </div>
      <Failure error={action.error} />
      {saved && (
        <p role="status" class="notice">
          Put {saved} beside your tests, and call <code>await replay("{saved}", agent)</code> from{" "}
          <code>stepwell/testing</code>. Read it before you commit it.
        </p>
      )}
      <Figures
        of={{
          Time: describeTime(updatedAt - createdAt),
          Turns: number(turns.length),
          "Tokens in": number(usage.inputTokens),
          "Tokens out": number(usage.outputTokens),
          "Cache hits": usage.inputTokens > 0 && `${Math.round((100 * usage.cacheReadTokens) / usage.inputTokens)}%`,
          Cost: describeCost(usage),
        }}
      />
      <div class="pair">
        <section class="card words" aria-label="Input">
          <h2>Input</h2>
          <p class="plain">{displayText(input)}</p>
        </section>
        <section class="card words" aria-label="Answer">
          <h2>
            {run.outcome === "incomplete"
              ? `Incomplete answer (${run.stopReason})`
              : status === "done"
                ? "Answer"
                : "Its latest words"}
          </h2>
          {text ? <Markdown text={text} /> : <p class="soft">None.</p>}
        </section>
      </div>
      <Failure error={error && new Error(error.message)} />
      {diagnosis && (
        <p class="notice">
          Likely block: <b>{diagnosis.block}</b>. {displayText(diagnosis.evidence)}
        </p>
      )}
      {requests.map((request) => (
        <RequestCard key={request.id} request={request} me={me} owner={run} onDecided={reload} />
      ))}
      {Boolean(run.background?.length) && (
        <p class="notice">In the background: {displayText(run.background?.map(({ tool }) => tool).join(", "))}.</p>
      )}
      {run.signals?.map(({ name, since, expiresAt }) => (
        <p key={`${name} ${since}`} class="notice">
          It waits for the signal <code>{displayText(name)}</code>
          {expiresAt !== undefined && ` until ${new Date(expiresAt).toLocaleString()}`}.
        </p>
      ))}
      {diagrams.map((diagram) => (
        <DiagramView key={diagram.title} diagram={diagram} onSelect={setPicked} />
      ))}
      {selected && (
        <div class="inspect">
          <div class="stack">
            <Waterfall spans={spans} now={updatedAt} selected={selected.path} onSelect={setPicked} />
            <ContextPlot spans={spans} scope={scope} />
          </div>
          <SpanPanel key={selected.path} runId={id} span={selected} />
        </div>
      )}
    </div>
  );
}
