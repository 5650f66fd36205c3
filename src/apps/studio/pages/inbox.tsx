import { useRef, useState } from "preact/hooks";
import type { Decision, Request } from "../../../index.ts";
import type { TextItem } from "../../server/exchange.ts";
import type { InboxItem } from "../../server/requests.ts";
import { linkTo, useAddress } from "../address.ts";
import { api, type Me } from "../api.ts";
import { Message } from "../chat/message.tsx";
import { AgentFilter, Filter, Pager, SearchBox, TenantFilter, usePaged } from "../components/list.tsx";
import { Await, Empty, Failure } from "../components/states.tsx";
import { preload, useData } from "../data.ts";
import { ago, counted, displayText, ownerLabel } from "../format.ts";
import { RequestCard } from "../request/card.tsx";

const KINDS = {
  approval: "Approvals",
  in_doubt: "Calls in doubt",
  limit: "Limits",
  blocked: "Blocked runs",
  escalation: "Escalations",
  question: "Questions",
};

/** An approval of several changes a request that stays in the list. */
const versionOf = ({ revision, approvals }: Request) => `${revision} ${approvals}`;
const detailsOf = (id: string) => [["request", id], () => api.requestState(id)] as const;

export function InboxPage({ me }: { me: Me }) {
  const { query } = useAddress();
  const { search, agent, tenantId } = query;
  const filter = { search, agent, tenantId, kind: query.kind as Request["kind"] | undefined };
  const newestFirst = query.order === "newest";
  const count = useData(["inbox-count", filter], () => api.inboxCount(filter), { every: 3000 });
  const inbox = usePaged(
    ["inbox", filter, newestFirst],
    async (page) => {
      const items = await api.inbox({ ...filter, newestFirst, ...page });
      // A card that grew after it was drawn would move the buttons below it.
      await Promise.all(items.map(({ id }) => preload(...detailsOf(id))));
      return items;
    },
    { size: 20, keepsEmptyPage: true, every: 2000 },
  );
  const [clearings, setClearings] = useState(0);
  return (
    <div class="narrow stack">
      <div class="title">
        <h1>Inbox {count.value !== undefined && <small class="soft">{counted(count.value, "open request")}</small>}</h1>
      </div>
      <div class="filters">
        <SearchBox hint="Search users, orders, amounts…" />
        <Filter name="kind" label="Kind" any="Any kind" choices={KINDS} />
        <AgentFilter />
        <Filter name="order" label="Order" any="Oldest first" choices={{ newest: "Newest first" }} />
        <TenantFilter me={me} />
      </div>
      <Await loaded={inbox}>
        {(items) => (
          <Cards
            key={JSON.stringify([query, clearings])}
            {...{ items, me }}
            isFiltered={Object.values(query).some(Boolean)}
            onClear={() => setClearings(clearings + 1)}
          />
        )}
      </Await>
      <Pager of={inbox} />
    </div>
  );
}

function Cards({
  items,
  me,
  isFiltered,
  onClear,
}: {
  items: InboxItem[];
  me: Me;
  isFiltered: boolean;
  onClear(): void;
}) {
  // A card that vanished, or came in above, would move another's button under the finger. So each keeps its place.
  const { current: seen } = useRef(new Set<string>());
  for (const { id } of items) seen.add(id);
  if (seen.size === 0)
    return isFiltered ? (
      <Empty title="No matching requests">Try fewer words, or another filter.</Empty>
    ) : (
      <Empty title="Nothing is waiting">
        When an agent needs an approval or an answer, it appears here automatically.
      </Empty>
    );
  const listed = new Map(items.map((item) => [item.id, item]));
  return (
    <>
      {[...seen].map((id) => (
        <Card key={id} id={id} listed={listed.get(id)} me={me} />
      ))}
      {seen.size > items.length && (
        <div class="buttons">
          <button type="button" onClick={onClear}>
            Clear decided requests
          </button>
        </div>
      )}
    </>
  );
}

/** While the list has a request, the list's polling says when it has changed. */
function Card({ id, listed, me }: { id: string; listed: InboxItem | undefined; me: Me }) {
  const isKnown = (request: Request) => listed !== undefined && versionOf(listed) === versionOf(request);
  const loaded = useData(...detailsOf(id), {
    isCurrent: ({ status, request, isFinal }) => (status === "open" ? isKnown(request) : isFinal && !listed),
    every: 1500,
  });
  if (!loaded.value) return <Failure error={loaded.error} retry={loaded.reload} />;
  const { request, run, status } = loaded.value;
  const who = ownerLabel({ userId: "Someone", ...run }, me);
  const isEscalation = request.kind === "escalation";
  const chat = linkTo("chat", run.agent, run.threadId, { as: "operator" });
  const onDecided = (decision: Decision) =>
    isEscalation && "approve" in decision && decision.approve && location.assign(chat);
  return (
    <RequestCard
      details={loaded.value}
      {...{ me, onDecided }}
      keepsHeight
      about={
        <>
          {isEscalation || !run.title ? who : `${who} asked ${run.agent}: “${displayText(run.title)}”`} ·{" "}
          {ago(request.createdAt)}{" "}
          {isEscalation
            ? status !== "denied" && <a href={chat}>Open the chat</a>
            : me.admin && <a href={linkTo("runs", request.runId)}>Open trace</a>}
        </>
      }
    >
      <Words requestId={id} />
    </RequestCard>
  );
}

function Words({ requestId }: { requestId: string }) {
  const [isOpen, setOpen] = useState(false);
  const words = useData(
    ["request-words", requestId],
    () => api.request<TextItem[]>("GET", `requests/${requestId}/conversation`),
    { enabled: isOpen, isCurrent: () => true },
  );
  return (
    <details onToggle={({ currentTarget }) => setOpen(currentTarget.open)}>
      <summary class="soft">The conversation</summary>
      {isOpen && (
        <div class="exchange">
          <Await loaded={words}>
            {(all) =>
              all.length > 0 ? (
                all.map((item, index) => <Message key={index} {...item} />)
              ) : (
                <p class="soft">The conversation has no messages, or the request is no longer open.</p>
              )
            }
          </Await>
        </div>
      )}
    </details>
  );
}
