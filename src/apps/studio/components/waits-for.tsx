import type { Run } from "../../../index.ts";
import { dateTime, displayText } from "../format.ts";

/** The signals and the time that a paused run waits for. */
export function WaitsFor({ run: { signals = [], wakeAt } }: { run: Pick<Run, "signals" | "wakeAt"> }) {
  const isExpiry = signals.some(({ expiresAt }) => expiresAt === wakeAt);
  return (
    <>
      {signals.map(({ name, since, expiresAt }) => (
        <p key={`${name} ${since}`} class="notice">
          The run is waiting for the signal <code>{displayText(name)}</code>
          {expiresAt !== undefined && ` until ${dateTime(expiresAt)}`}.
        </p>
      ))}
      {wakeAt !== undefined && !isExpiry && (
        <p class="notice">
          The run continues automatically {wakeAt > Date.now() ? `at ${dateTime(wakeAt)}` : "once a worker picks it up"}
          .
        </p>
      )}
    </>
  );
}
