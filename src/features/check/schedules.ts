import type { Store } from "../../index.ts";
import { didYouMean } from "../../util/suggest.ts";
import type { Finding } from "./finding.ts";
import type { Deploy } from "./stranded.ts";

const PAGE = 500;

/** Warns of each agent that schedules or reminders wait for, and that today's code lacks. No worker would start their runs, or say so. */
export async function checkSchedules(store: Store, { definitions, isOurs }: Deploy): Promise<Finding[]> {
  const names = new Set(definitions.flatMap(({ name, aliases }) => [name, ...aliases]));
  const byAgent = new Map<string, { first: string; count: number }>();
  let after: string | undefined;
  do {
    const page = await store.schedules({ after, limit: PAGE });
    for (const { id, agent, message } of page) {
      if (names.has(agent) || !isOurs({ agent, launch: message.launch })) continue;
      const { first = id, count = 0 } = byAgent.get(agent) ?? {};
      byAgent.set(agent, { first, count: count + 1 });
    }
    after = page[PAGE - 1]?.id;
  } while (after !== undefined);
  return [...byAgent].map(([agent, { first, count }]) => ({
    level: "warning",
    code: "schedule_stranded",
    message: `The schedule "${first}"${count > 1 ? ` and ${count - 1} more` : ""} would never start, because there is no agent "${agent}".${didYouMean(agent, names)} Add that name to the aliases of the agent that replaces it, or remove the schedule.`,
  }));
}
