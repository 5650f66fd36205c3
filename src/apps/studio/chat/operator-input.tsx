import type { Takeover } from "../../../index.ts";
import { api, type Me } from "../api.ts";
import { Failure } from "../components/states.tsx";
import { useAction } from "../data.ts";
import { displayText } from "../format.ts";
import { Composer } from "./composer.tsx";

interface Props {
  threadId: string;
  /** The name of the thread's user. */
  owner: string;
  takeover: Takeover | undefined;
  me: Me;
  onHandedBack(): void;
}

/** What someone who is not a thread's user can do in it: take it over, write as an operator, and hand it back. */
export function OperatorInput({ threadId, owner, takeover, me, onHandedBack }: Props) {
  const { isBusy, error, act } = useAction();
  const { status, by } = takeover ?? {};
  const isMine = status === "taken-over" && by === me.userId;
  const state = isMine
    ? `You have taken over this conversation with ${owner}. The agent does not answer.`
    : status === "taken-over"
      ? `${displayText(by ?? "An operator")} has taken over this conversation with ${owner}.`
      : status
        ? `The agent has asked for an operator for ${owner}.`
        : `This is the conversation of ${owner} with the agent. Take it over to write as an operator.`;
  return (
    <>
      <div class="notice title">
        <span>{state}</span>
        {!isMine && (
          <button type="button" disabled={isBusy} onClick={() => act(() => api.takeOver(threadId))}>
            Take over
          </button>
        )}
        {status && (
          <button type="button" disabled={isBusy} onClick={() => act(() => api.handBack(threadId).then(onHandedBack))}>
            Hand back
          </button>
        )}
      </div>
      <Failure error={error} />
      {isMine && (
        <Composer
          label="Message as an operator"
          threadId={threadId}
          send={({ text, key }) => api.post(threadId, text, { key })}
        />
      )}
    </>
  );
}
