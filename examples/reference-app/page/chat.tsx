import type { UIMessage } from "@ai-sdk/react";
import { useEffect, useState } from "react";
import { createClient } from "stepwell/client";
import { useAgentChat } from "stepwell/react";
import type { CustomerOrder } from "../orders.ts";

const url = "/api";

/** Opens the customer's latest chat, or a new one. */
export function Desk() {
  const [threadId, setThreadId] = useState<string>();
  useEffect(() => {
    createClient({ url })
      .threads({ limit: 1 })
      .then(
        ([latest]) => setThreadId(latest?.id ?? crypto.randomUUID()),
        () => location.assign("/"),
      );
  }, []);
  return threadId && <Chat threadId={threadId} />;
}

function Chat({ threadId }: { threadId: string }) {
  const { messages, sendMessage, status, stop, error, isLoading } = useAgentChat({ url, threadId, agent: "support" });
  const account = useAccount();
  const isBusy = status === "submitted" || status === "streaming";

  function send(form: FormData) {
    const text = String(form.get("text")).trim();
    if (text) void sendMessage({ text });
  }

  return (
    <div className="desk">
      <header>
        <h1>{account?.shop}</h1>
        <span>{account?.name}</span>
        <a href="/">Switch</a>
      </header>
      <aside aria-label="Your orders">
        {account?.orders.map(({ orderId, item, price, status, refund }) => (
          <section key={orderId} className="card">
            <h2>{item}</h2>
            <small>
              {orderId} · ${price} · {status}
            </small>
            {refund !== "none" && <strong>Refund {refund}</strong>}
          </section>
        ))}
      </aside>
      <main>
        {/* biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard has to be able to scroll it */}
        <div className="scroller" tabIndex={0}>
          <div role="log">
            {!isLoading && messages.length === 0 && <p className="note">Ask about an order, or for a refund.</p>}
            {messages.map((message) => (
              <Message key={message.id} {...message} />
            ))}
            {isBusy && <p className="note">Writing…</p>}
            {error && <p role="alert">{error.message}</p>}
          </div>
        </div>
        <form action={send}>
          <input name="text" aria-label="Message" placeholder="Write a message" autoComplete="off" />
          {isBusy && (
            <button type="button" onClick={stop}>
              Stop
            </button>
          )}
          <button type="submit" disabled={isBusy}>
            Send
          </button>
        </form>
      </main>
    </div>
  );
}

function Message({ role, parts }: UIMessage) {
  return parts.map((part, index) => {
    const text = part.type === "text" ? part.text : noteOf(part);
    return (
      text && (
        <p key={index} className={part.type === "text" ? role : "note"}>
          {text}
        </p>
      )
    );
  });
}

/** What the customer is told of a refund. It comes from the call itself, so it is true whatever the model writes. */
function noteOf(part: UIMessage["parts"][number]): string | undefined {
  if (part.type === "tool-approval" && part.state === "approval-requested")
    return "Waiting for our staff to approve it.";
  if (part.type !== "tool-refund") return undefined;
  if (part.state === "output-available") return String(part.output);
  return part.state === "output-error" ? "The refund could not be completed." : "Your refund is in progress.";
}

/** The customer's name and orders, which are loaded again every two seconds. */
function useAccount() {
  const [account, setAccount] = useState<{ shop: string; name: string; orders: CustomerOrder[] }>();
  useEffect(() => {
    const load = () =>
      fetch(`${url}/account`).then(async (response) => response.ok && setAccount(await response.json()), console.warn);
    void load();
    const timer = setInterval(load, 2000);
    return () => clearInterval(timer);
  }, []);
  return account;
}
