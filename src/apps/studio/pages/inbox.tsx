import { useRef } from "preact/hooks";
import type { InboxItem } from "../../server/requests.ts";
import { linkTo } from "../address.ts";
import { api, type Me } from "../api.ts";
import { RequestCard } from "../components/request-card.tsx";
import { Await, Empty } from "../components/states.tsx";
import { useData } from "../data.ts";
import { ago, displayText, ownerLabel } from "../format.ts";

export function InboxPage({ me }: { me: Me }) {
  const inbox = useData(["requests"], () => api.inbox(), { every: 2000 });
  // A card that vanished would slide the next one's button under the finger, so each keeps its place while the page is open.
  const seen = useRef(new Map<string, InboxItem>());
  for (const item of inbox.value ?? []) seen.current.set(item.id, item);
  const open = new Set(inbox.value?.map(({ id }) => id));
  return (
    <div class="narrow stack">
      <h1>Inbox</h1>
      <Await loaded={inbox}>
        {() =>
          seen.current.size === 0 ? (
            <Empty title="Nothing is waiting">
              When an agent needs an approval or an answer, it appears here by itself.
            </Empty>
          ) : (
            [...seen.current.values()].map(({ run, ...request }) => (
              <RequestCard
                key={request.id}
                request={request}
                me={me}
                owner={run}
                isClosed={!open.has(request.id)}
                onDecided={inbox.reload}
                about={
                  <>
                    {request.kind === "escalation"
                      ? `${ownerLabel({ userId: "Someone", ...run }, me)}, in the thread ${displayText(run.threadId)}`
                      : run.title || run.userId
                        ? `${ownerLabel({ userId: "Someone", ...run }, me)} asked ${run.agent}: “${displayText(run.title)}”`
                        : run.agent}{" "}
                    · {ago(request.createdAt)}{" "}
                    {me.admin &&
                      (request.kind === "escalation" ? (
                        <a href={linkTo("chat", run.agent, run.threadId)}>Conversation</a>
                      ) : (
                        <a href={linkTo("runs", request.runId)}>Open trace</a>
                      ))}
                  </>
                }
              />
            ))
          )
        }
      </Await>
    </div>
  );
}
