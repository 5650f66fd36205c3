import "./page.css";
import { useRef } from "preact/hooks";
import type { ThreadItem } from "../../server/thread-list.ts";
import { linkTo, useAddress } from "../address.ts";
import { api, isOwner, type Me, newKey } from "../api.ts";
import { Pager, SearchBox, usePaged } from "../components/list.tsx";
import { Await } from "../components/states.tsx";
import { useAgents, useData } from "../data.ts";
import { ago, displayText, ownerLabel } from "../format.ts";
import { Thread } from "./thread.tsx";

export function ChatPage({ agentName, threadId, me }: { agentName?: string; threadId?: string; me: Me }) {
  const agents = useAgents();
  const agent = agents.value?.find(({ name }) => name === agentName) ?? agents.value?.[0];
  // A new chat has its id from the start, so its first message does not replace the box in which the next is being typed.
  const unused = useRef(newKey());
  if (threadId === unused.current) unused.current = newKey();
  const id = threadId ?? unused.current;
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
              <Thread key={id} {...{ agent, me }} agents={all} threadId={id} isNew={threadId === undefined} />
            </div>
            <Threads agent={agent.name} {...{ threadId, me }} />
          </div>
        )
      }
    </Await>
  );
}

interface ListProps {
  agent: string;
  /** The thread that is open. */
  threadId: string | undefined;
  me: Me;
}

function Threads({ agent, threadId, me }: ListProps) {
  const { search, userId, after } = useAddress().query;
  const filter = { agent, search, userId, origin: me.admin ? ("live" as const) : undefined };
  const threads = usePaged(["threads", filter], (page) => api.threads({ ...filter, ...page }), {
    size: 12,
    every: 5000,
    cursorOf: ({ latestRun }) => latestRun.id,
  });
  return (
    <aside class="stack compact" aria-label="Earlier chats">
      {(me.admin || me.approves === "others" || me.approves === "all") && <TakenOver {...{ agent, threadId, me }} />}
      <div class="filters">
        <SearchBox label="Search chats" />
        {me.admin && <SearchBox name="userId" label="User" hint="Any user" />}
      </div>
      <Await loaded={threads}>
        {(page) => (
          <nav class="threads" aria-label="Chats">
            {page.map((thread) => (
              <ThreadLink
                key={thread.id}
                href={linkTo("chat", agent, thread.id, { search, userId, after })}
                {...{ thread, threadId, me }}
              />
            ))}
            {page.length === 0 && (search || userId) && <p class="soft">No matching chats.</p>}
          </nav>
        )}
      </Await>
      <Pager of={threads} />
    </aside>
  );
}

function TakenOver({ agent, threadId, me }: ListProps) {
  const { value = [] } = useData(["takeovers"], () => api.request<ThreadItem[]>("GET", "takeovers"), { every: 10_000 });
  return value.length === 0 ? null : (
    <nav class="threads" aria-label="Taken over by you">
      <b>Taken over by you</b>
      {value.map((thread) => (
        <ThreadLink
          key={thread.id}
          href={linkTo("chat", agent, thread.id, { as: "operator" })}
          {...{ thread, threadId, me }}
        />
      ))}
    </nav>
  );
}

function ThreadLink({ thread, href, threadId, me }: Omit<ListProps, "agent"> & { thread: ThreadItem; href: string }) {
  const { id, title, tenantId, owner: userId, latestRun } = thread;
  const isOthers = userId !== undefined && !isOwner(me, { tenantId, userId });
  return (
    <a href={href} aria-current={id === threadId ? "page" : undefined}>
      <span class="cut">{displayText(title) || "Without text"}</span>
      <small class="soft cut">
        {isOthers && `${ownerLabel({ tenantId, userId }, me)} · `}
        {ago(latestRun.createdAt)}
        {isOthers && latestRun.stopReason === "taken-over" && " · unanswered"}
      </small>
    </a>
  );
}
