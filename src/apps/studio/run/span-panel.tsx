import { useState } from "preact/hooks";
import type { ReplyPart } from "../../../core/model/messages.ts";
import type { Span } from "../../../core/thread/spans.ts";
import type { SentRequest } from "../../../core/thread/values.ts";
import type { SpanDetails } from "../../server/trace.ts";
import { api } from "../api.ts";
import { Await, Failure, Figures, Status } from "../components/states.tsx";
import { useData } from "../data.ts";
import { counted, describeCost, describeTime, displayText, number } from "../format.ts";
import { ForkForm } from "./fork-form.tsx";

/** The latest messages of a prompt are shown at first. */
const LATEST = 12;

const Block = ({ label, value }: { label: string; value: unknown }) =>
  value === undefined || value === "" ? null : (
    <div class="block">
      <h3>{label}</h3>
      <pre>{displayText(value, 2)}</pre>
    </div>
  );

/** One span in full, with the exact prompt if it is a request to a model. */
export function SpanPanel({ runId, span, onFork }: { runId: string; span: Span; onFork(): void }) {
  const { path, kind, name, status, start, duration, attempts, model, usage, error, isCopied, isStubbed } = span;
  const [isForking, setForking] = useState(false);
  const get = <T,>(what: string) => api.request<T>("GET", `runs/${runId}/${what}`, { query: { path } });
  const whole = useData(["span", runId, path, status], () => get<SpanDetails>("span"));
  const prompt = useData(["prompt", runId, path, start], () => get<SentRequest>("prompt"), {
    enabled: kind === "model" || usage !== undefined,
  });
  const { input, output } = whole.value ?? span;
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: what scrolls has to be within reach of the keyboard
    <aside class="card panel stack" aria-label="Details" tabIndex={0}>
      <div class="title">
        <h2>
          {displayText(name)} <span class="soft">{model ?? kind}</span> <Status of={status} />
        </h2>
        {kind === "model" && !isForking && (
          <button
            type="button"
            disabled={!prompt.value || !whole.value}
            onClick={() => {
              setForking(true);
              onFork();
            }}
          >
            Fork from here
          </button>
        )}
      </div>
      {isForking && prompt.value && (
        <ForkForm runId={runId} span={whole.value ?? span} prompt={prompt.value} onClose={() => setForking(false)} />
      )}
      <Figures
        of={{
          Took: duration !== undefined && describeTime(duration),
          Attempts: attempts !== undefined && number(attempts),
          In: usage && number(usage.inputTokens),
          Cached: usage && number(usage.cacheReadTokens),
          Out: usage && number(usage.outputTokens),
          Cost: usage && describeCost(usage),
        }}
      />
      {isCopied && <p class="notice">The fork copied this step, and did not execute it again.</p>}
      {isStubbed && (
        <p class="notice">This write was not executed. Its result comes from the recorded run, if that run had one.</p>
      )}
      <Failure error={error ? new Error(error.message) : whole.error} />
      <Block label="Input" value={input} />
      <Block label={kind === "model" ? "Reply" : kind === "request" ? "Decision" : "Output"} value={output} />
      {(kind === "model" || usage) && <Await loaded={prompt}>{(request) => request && <Prompt {...request} />}</Await>}
    </aside>
  );
}

function textOfPart(part: ReplyPart): string {
  if (part.type === "tool-call") return `→ ${part.toolName} ${displayText(part.input)}`;
  if (part.type === "tool-result") return `← ${part.toolName} ${displayText(part.output.value)}`;
  return "text" in part ? part.text : `[${part.type}]`;
}

function Prompt({ instructions, tools, messages, responseSchema }: SentRequest) {
  const [from, setFrom] = useState(Math.max(0, messages.length - LATEST));
  return (
    <>
      <h3 class="rule">The exact prompt</h3>
      <Block label="Instructions" value={instructions} />
      {tools.length > 0 && (
        <details>
          <summary>{counted(tools.length, "tool")}</summary>
          <pre>{displayText(tools, 2)}</pre>
        </details>
      )}
      <Block label="Schema of the answer" value={responseSchema} />
      {from > 0 && (
        <button type="button" onClick={() => setFrom(0)}>
          Show {counted(from, "earlier message")}
        </button>
      )}
      {messages.slice(from).map(({ role, content }, index) => (
        <Block key={from + index} label={role} value={content.map(textOfPart).join("\n")} />
      ))}
    </>
  );
}
