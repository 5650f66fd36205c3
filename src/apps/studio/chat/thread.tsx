import { useRef } from "preact/hooks";
import type { Conversation } from "../../server/conversation.ts";
import type { Exchange } from "../../server/exchange.ts";
import type { AgentInfo } from "../../server/routes/inspect.ts";
import { linkTo, linkWith, useAddress } from "../address.ts";
import { api, isOwner, type Me, threadPath } from "../api.ts";
import { Await, Empty } from "../components/states.tsx";
import { preload, queries, useData } from "../data.ts";
import { ownerLabel } from "../format.ts";
import { useThreadChanges } from "../live.ts";
import { ExchangeView, exchangeIn } from "./exchange.tsx";
import { OperatorInput } from "./operator-input.tsx";
import { UserInput } from "./user-input.tsx";

interface Props {
  agent: AgentInfo;
  agents: AgentInfo[];
  threadId: string;
  /** Its first message has yet to be sent. */
  isNew: boolean;
  me: Me;
}

/** One page of a conversation, and the means to write in it. */
export function Thread({ agent: named, agents, threadId, isNew, me }: Props) {
  const { before, as } = useAddress().query;
  const loaded = useData(
    ["thread", threadId, before],
    async () => {
      const page = await api.request<Conversation>("GET", threadPath(threadId, "conversation"), { query: { before } });
      await Promise.all(page.runs.map(({ id }) => preload(...exchangeIn(threadId, id))));
      return page;
    },
    { every: 3000, enabled: !isNew },
  );
  useThreadChanges(isNew || before ? undefined : threadId);
  const log = useRef<HTMLDivElement>(null);
  const isAtEnd = useRef(true);
  const scrollToEnd = () => void (isAtEnd.current && log.current?.scrollTo(0, log.current.scrollHeight));

  // What is being typed stays while another page loads.
  const known = useRef<Partial<Conversation> | undefined>(isNew ? {} : undefined);
  known.current = loaded.value ?? known.current;
  const { tenantId, owner, takeover, runs = [] } = known.current ?? {};
  // A thread that names no user is a developer's, who may play either part.
  const isUser = owner === undefined ? as !== "operator" : isOwner(me, { tenantId, userId: owner });
  // A link from an operator's run names no agent, so the thread's own runs say which it is.
  const agentOf = (name: string) => agents.find((each) => each.name === name);
  const agent = agentOf(runs.findLast((run) => agentOf(run.agent))?.agent ?? "") ?? named;
  const lastMessage = before ? undefined : runs.findLast((run) => agentOf(run.agent) && !run.reportFor);
  const lastPost = runs.findLastIndex((run) => run.agent === "operator");
  const questions = () =>
    runs
      .flatMap(({ id }) => queries.getQueryData<Exchange>(exchangeIn(threadId, id)[0])?.items ?? [])
      .flatMap((item) =>
        item.kind === "request" && item.request.kind === "question" && item.mayDecide ? item.request : [],
      );

  function onSent(): void {
    isAtEnd.current = true;
    if (isNew) location.assign(linkTo("chat", agent.name, threadId));
    else if (before) location.assign(linkWith({ before: undefined }));
  }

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
        {isNew ? (
          <Empty title={`Talk to ${agent.name}`}>
            {agent.description} These are real runs, so the agent's tools have real effects.
          </Empty>
        ) : (
          loaded.value && (
            <>
              {loaded.value.hasEarlier && (
                <a class="button turn" href={linkWith({ before: runs[0]?.id })}>
                  Earlier messages
                </a>
              )}
              {runs.map((run, index) => (
                <ExchangeView
                  key={run.id}
                  {...{ run, me, isUser }}
                  mayRewind={!takeover && index > lastPost}
                  isLast={run === lastMessage}
                  onChange={scrollToEnd}
                />
              ))}
              {before && (
                <a class="button turn" href={linkWith({ before: undefined })}>
                  Latest messages
                </a>
              )}
            </>
          )
        )}
      </div>
      {!isNew && <Await loaded={loaded}>{(page) => <Notices {...page} isUser={isUser} />}</Await>}
      {!known.current ? null : isUser ? (
        <UserInput {...{ agent, threadId, me, questions, onSent }} />
      ) : (
        <OperatorInput
          {...{ threadId, takeover, me }}
          owner={ownerLabel({ tenantId, userId: owner ?? "its user" }, me)}
          // An approver may read a thread only while it is with operators.
          onHandedBack={() => me.admin || location.assign(linkTo("inbox"))}
        />
      )}
    </>
  );
}

function Notices({ origin, takeover, isUser }: Conversation & { isUser: boolean }) {
  if (origin !== "live")
    return (
      <p class="notice">This is {origin === "fork" ? "a fork" : "the trial of an eval"}, not a real conversation.</p>
    );
  return takeover && isUser ? (
    <p class="notice">This conversation is with an operator, so the agent does not answer.</p>
  ) : null;
}
