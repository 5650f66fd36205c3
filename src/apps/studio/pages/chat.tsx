import "./chat.css";
import { useEffect, useRef, useState } from "preact/hooks";
import { parseLossless } from "../../../util/long-numbers.ts";
import type { AgentInfo } from "../../server/routes/inspect.ts";
import { linkTo } from "../address.ts";
import { api, type Me } from "../api.ts";
import { Exchange } from "../components/exchange.tsx";
import { Controls, fieldsOf, schemaOf, valuesOf } from "../components/fields.tsx";
import { Await, Empty, Failure } from "../components/states.tsx";
import { Transcript } from "../components/transcript.ts";
import { useAction, useData } from "../data.ts";
import { ago, titleOf } from "../format.ts";

const newDraft = () => crypto.getRandomValues(new Uint32Array(3)).join("");
/** How many of a thread's latest runs are shown. */
const SHOWN = 200;
const hasThread = (run: Transcript | undefined) => run !== undefined && !run.isOver && !run.hasLeftThread;

export function ChatPage({ agentName, threadId, me }: { agentName?: string; threadId?: string; me: Me }) {
  const agents = useData(["agents"], api.agents);
  const named = (wanted: string | undefined) => agents.value?.find(({ name }) => name === wanted);
  // A link from an operator's run names no agent, so the thread's own runs say which it is.
  const isUnknown = threadId !== undefined && agents.value !== undefined && !named(agentName);
  const earlier = useData(["thread-agent", threadId], () => api.runs({ threadId, limit: SHOWN }), {
    enabled: isUnknown,
  });
  const agent = named(agentName) ?? named(earlier.value?.find((run) => named(run.agent))?.agent) ?? agents.value?.[0];
  const threads = useData(
    ["threads", agent?.name, threadId],
    async () => (agent ? (await api.threads({ agent: agent.name, limit: 12 })).map(({ latestRun }) => latestRun) : []),
    { every: 5000 },
  );
  return (
    <Await loaded={agents}>
      {(all) =>
        agent && (
          <div class="chat">
            <div class="conversation">
              <div class="title">
                <h1>Chat</h1>
                <select
                  aria-label="Agent"
                  value={agent.name}
                  onChange={({ currentTarget }) => location.assign(linkTo("chat", currentTarget.value))}
                >
                  {all.map(({ name }) => (
                    <option key={name}>{name}</option>
                  ))}
                </select>
                <a class="button" href={linkTo("chat", agent.name)}>
                  New chat
                </a>
              </div>
              <Thread key={`${agent.name} ${threadId}`} agent={agent} threadId={threadId} me={me} />
            </div>
            <nav class="threads" aria-label="Earlier chats">
              {threads.value?.map((run) => (
                <a
                  key={run.threadId}
                  href={linkTo("chat", agent.name, run.threadId)}
                  aria-current={run.threadId === threadId ? "page" : undefined}
                >
                  <span class="cut">{titleOf(run)}</span>
                  <small class="soft">{ago(run.createdAt)}</small>
                </a>
              ))}
            </nav>
          </div>
        )
      }
    </Await>
  );
}

function Thread({ agent, threadId, me }: { agent: AgentInfo; threadId: string | undefined; me: Me }) {
  const runs = useData(
    ["thread", threadId],
    async () => (threadId ? (await api.runs({ threadId, limit: SHOWN })).filter((run) => !run.dropped).reverse() : []),
    { every: threadId ? 5000 : undefined },
  );
  const { transcripts, error: streamError } = useTranscripts(threadId, runs.reload);
  const { isBusy, error, act } = useAction();
  const isAtEnd = useRef(true);
  const draft = useRef(newDraft());
  const lastSent = useRef<string | undefined>(undefined);
  const log = useRef<HTMLDivElement>(null);
  const fields = schemaOf(agent.inputSchema).type === "object" ? fieldsOf(agent.inputSchema, undefined) : undefined;

  const send = (form: HTMLFormElement) =>
    act(async () => {
      const text = String(new FormData(form).get("message"));
      const input = fields
        ? valuesOf(form, fields)
        : !agent.takesText && /^\s*[[{]/.test(text)
          ? parseLossless(text)
          : text;
      const paused = threadId && !fields ? await api.runs({ threadId, status: "paused" }) : [];
      const open = (await Promise.all(paused.reverse().map(({ id }) => api.get(id)))).flatMap((run) => run.requests);
      const question = open.find(({ kind }) => kind === "question");
      // Sending it again after an error must not start a second run. The key is stored, so it holds none of the text.
      if (lastSent.current !== JSON.stringify(input)) draft.current = newDraft();
      lastSent.current = JSON.stringify(input);
      const key = `studio ${draft.current}`;
      const run = question
        ? void (await api.decide(question.id, { answer: text }))
        : await api.run(agent.name, input, { threadId, key, ifBusy: "background" });
      draft.current = newDraft();
      form.reset();
      isAtEnd.current = true;
      if (run && !threadId) location.assign(linkTo("chat", agent.name, run.threadId));
      else runs.reload();
    });
  useEffect(() => void (isAtEnd.current && log.current?.scrollTo(0, log.current.scrollHeight)));

  return (
    <>
      <div
        ref={log}
        class="log"
        role="log"
        aria-label="Conversation"
        // biome-ignore lint/a11y/noNoninteractiveTabindex: what scrolls has to be within reach of the keyboard
        tabIndex={0}
        onScroll={({ currentTarget: { scrollHeight, scrollTop, clientHeight } }) => {
          isAtEnd.current = scrollHeight - scrollTop - clientHeight < 40;
        }}
      >
        <Await loaded={runs}>
          {(all) =>
            all.length > 0 ? (
              all.map((run, index) => {
                const transcript = transcripts.get(run.id);
                const isBehind = all.slice(0, index).some(({ id }) => hasThread(transcripts.get(id)));
                return transcript && <Exchange key={run.id} {...{ run, transcript, isBehind, me }} />;
              })
            ) : (
              <Empty title={`Talk to ${agent.name}`}>
                {agent.description} These are real runs, so its tools act for real.
              </Empty>
            )
          }
        </Await>
      </div>
      <Failure error={error ?? streamError} />
      <form
        class={fields ? "stack card" : "composer"}
        onSubmit={(event) => {
          event.preventDefault();
          if (!isBusy) void send(event.currentTarget);
        }}
      >
        {fields ? (
          <Controls fields={fields} />
        ) : (
          <textarea
            ref={(box) => void (document.activeElement === document.body && box?.focus())}
            name="message"
            aria-label="Message"
            placeholder="Write a message"
            rows={2}
            required={agent.takesText}
            onKeyDown={(event) => {
              if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
              event.preventDefault();
              event.currentTarget.form?.requestSubmit();
            }}
          />
        )}
        <button type="submit" class="primary" disabled={isBusy}>
          Send
        </button>
      </form>
    </>
  );
}

/** Follows all of a thread's runs from their starts, over one connection, so a page that is loaded in the middle misses nothing. */
function useTranscripts(threadId: string | undefined, onRunsChanged: () => void) {
  const [transcripts] = useState(() => new Map<string, Transcript>());
  const [error, setError] = useState<Error>();
  const [, setCount] = useState(0);
  useEffect(() => {
    if (!threadId) return;
    const left = new AbortController();
    let timer: number | undefined;
    (async () => {
      for await (const event of api.threadEvents(threadId, { last: SHOWN, signal: left.signal })) {
        if (!("runId" in event)) continue;
        const transcript = transcripts.get(event.runId) ?? new Transcript();
        transcripts.set(event.runId, transcript);
        transcript.apply(event);
        setCount((count) => count + 1);
        if (event.type !== "input") continue;
        // Catching up brings many at once.
        clearTimeout(timer);
        timer = window.setTimeout(onRunsChanged, 30);
      }
    })().catch((thrown) => left.signal.aborted || setError(thrown));
    return () => left.abort();
  }, []);
  return { transcripts, error };
}
