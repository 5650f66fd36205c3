/** An amount that may be unknown, or a small part of a cent. */
export function dollars(usd: number | null): string {
  if (usd === null) return "cost unknown";
  return usd === 0 ? "$0" : `$${usd.toFixed(Math.min(8, Math.max(usd < 1 ? 4 : 2, 1 - Math.floor(Math.log10(usd)))))}`;
}

/** What something has cost, as far as that is known. */
export const describeCost = ({ usd, knownUsd }: { usd: number | null; knownUsd: number }): string =>
  usd !== null ? dollars(usd) : knownUsd > 0 ? `over ${dollars(knownUsd)}` : "unknown";

/** A span of time in its largest unit. */
export function describeTime(ms: number): string {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 120_000) return `${(ms / 1000).toFixed(1)} s`;
  if (ms < 7_200_000) return `${Math.round(ms / 60_000)} min`;
  return ms < 172_800_000 ? `${Math.round(ms / 3_600_000)} h` : `${Math.round(ms / 86_400_000)} days`;
}

/** A count with its noun, such as "2 cases". */
export const counted = (count: number, thing: string): string =>
  `${count.toLocaleString("en-US")} ${thing}${count === 1 ? "" : "s"}`;

/** The name of the run that does an agent's work for each record of a file. */
export const batchName = (agent: string): string => `${agent.slice(0, 190)} (each)`;

/** What a call has told `ctx.progress()`, in words. */
export function describeCallProgress({
  message,
  done,
  total,
}: {
  message?: string;
  done?: number;
  total?: number;
}): string {
  const count = done === undefined ? "" : `${done}${total === undefined ? "" : ` of ${total}`}`;
  return [message, count].filter(Boolean).join(" ");
}
