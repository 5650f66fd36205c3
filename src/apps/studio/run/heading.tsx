import { useState } from "preact/hooks";
import type { Trace } from "../../server/trace.ts";
import { linkTo } from "../address.ts";
import { api, type Me } from "../api.ts";
import { Failure, Status } from "../components/states.tsx";
import { useAction } from "../data.ts";
import { dateTime, displayText, ownerLabel, TRIAL_OUTCOMES } from "../format.ts";

/** A run's name and status, its links, and what can be done with it. */
export function Heading({
  trace: { run, status, trial, retry, reports, origin, isDropped },
  me,
}: {
  trace: Trace;
  me: Me;
}) {
  const { id, agent, threadId, reportFor, outcome, createdAt } = run;
  const [saved, setSaved] = useState<string>();
  const action = useAction();
  const button = (label: string, work: () => Promise<unknown>) => (
    <button key={label} type="button" disabled={action.isBusy} onClick={() => action.act(work)}>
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

  const links = [
    ["Conversation", linkTo("chat", agent, threadId)],
    ...(reportFor ? [["The run that it reports for", linkTo("runs", reportFor)]] : []),
    ...reports.map((report, index) => [`Report ${index + 1}`, linkTo("runs", report)]),
  ];
  return (
    <>
      <div>
        <div class="title">
          <h1>
            {displayText(agent)}{" "}
            {trial ? (
              <Status of={TRIAL_OUTCOMES[trial.outcome]} tone={trial.outcome === "fail" ? "failed" : "plain"} />
            ) : (
              <Status of={status} />
            )}{" "}
            {origin !== "live" && !trial && <Status of={origin === "fork" ? "fork" : "trial"} tone="plain" />}{" "}
            {isDropped && <Status of="rewound" tone="plain" />}
          </h1>
          {!outcome && button("Cancel run", () => api.cancel(id))}
          {retry && !retry.refusal && button("Try again", () => api.resume(id))}
          {button("Save as test", saveAsTest)}
        </div>
        <p class="soft plain">
          <code>{id}</code> · {dateTime(createdAt, "medium")}
          {ownerLabel(run, me) && ` · ${ownerLabel(run, me)}`}
          {links.map(([text, href]) => (
            <span key={text}>
              {" "}
              · <a href={href}>{text}</a>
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
    </>
  );
}
