import type { Trace } from "../../server/trace.ts";
import { linkTo } from "../address.ts";
import { displayText } from "../format.ts";

/** Says that a run is a trial, a copy or a fork, so that nobody takes its calls for real ones. */
export function Provenance({ trace: { run, status, origin, isCopy, liveWrites, trial } }: { trace: Trace }) {
  const { forkOf } = run;
  if (trial)
    return (
      <section class="notice stack compact" aria-label="Trial">
        <p>
          This is a trial of the case <b>{displayText(trial.case)}</b>, with the variant{" "}
          <b>{displayText(trial.variant)}</b>, in <a href={linkTo("evals", { compare: trial.evalRunId })}>an eval</a>.
          Its run is {status}.
        </p>
        {trial.scorers.map(({ name, reason }) => (
          <p key={name}>
            Not passed: <b>{displayText(name)}</b>. {displayText(reason ?? "")}
          </p>
        ))}
        {trial.scorers.length === 0 && <p>{displayText(trial.reason ?? "")}</p>}
      </section>
    );
  if (origin === "eval") return <p class="notice">This is a copy of a run from a trial that did not pass its eval.</p>;
  if (isCopy)
    return (
      <p class="notice">This is a copy that a fork has made of an earlier run. None of its calls was made again.</p>
    );
  if (!forkOf)
    return origin === "fork" ? <p class="notice">This run continues a fork, and is not a real conversation.</p> : null;
  return (
    <p class="notice">
      <a href={linkTo("runs", forkOf.runId)}>Forked from {displayText(forkOf.path)}</a>. The steps before that are
      copies, and were not made again.{" "}
      {liveWrites ? "This fork executes its own writes." : "This fork does not execute writes."}
    </p>
  );
}
