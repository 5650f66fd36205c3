import { withoutSecrets } from "../../adapters/stores/location.ts";
import { requireDefinition } from "../../core/call/definition.ts";
import { createRuntime, type Schedule } from "../../index.ts";
import { StepwellError } from "../../util/errors.ts";
import { asText } from "../../util/json.ts";
import { isAgentFile } from "./agent-file.ts";
import { count, EXIT, type Flags, nextCommand, quote, usage } from "./flags.ts";
import { withAgents, withExistingStore } from "./launch.ts";
import { inputOf } from "./run.ts";
import { printTable } from "./table.ts";
import { oneLine, printJson, say } from "./terminal.ts";

const ACTIONS: Record<string, (words: string[], flags: Flags) => Promise<void>> = { list, add, remove };

/** `stepwell schedules`. */
export async function schedules([action = "list", ...words]: string[], flags: Flags): Promise<number> {
  if (!Object.hasOwn(ACTIONS, action)) throw usage(`stepwell schedules can list, add and remove, not "${action}".`);
  await ACTIONS[action]?.(words, flags);
  return EXIT.done;
}

const timeOf = (time: number | undefined) => new Date(Number(time)).toISOString().replace(/\.\d+Z$/, "Z");

function rowOf({ id, tenantId, agent, input, cron, timeZone, nextAt, setBy, error }: Schedule): string[] {
  const status = error ? "failed" : Number(nextAt) <= Date.now() ? "due" : "waiting";
  const when = cron ? `${cron} ${timeZone}` : setBy ? "reminder" : "once";
  return [
    oneLine(tenantId === undefined ? id : `${id} (${tenantId})`, 200),
    status,
    oneLine(agent, 20),
    oneLine(when, 60),
    timeOf(nextAt),
    asText(input),
  ];
}

function list(_: string[], flags: Flags): Promise<void> {
  const limit = count(flags.limit, "--limit");
  return withExistingStore(flags, async (store) => {
    const runtime = await createRuntime({ store });
    const found = await runtime.schedules({
      threadId: flags.thread,
      tenantId: flags.tenant,
      userId: flags.user,
      limit: limit + 1,
    });
    const shown = found.slice(0, limit);
    if (flags.json) printJson(shown);
    else if (shown.length === 0) say(`No schedules in ${withoutSecrets(flags.store)}.`);
    else printTable([["ID", "STATUS", "AGENT", "WHEN", "NEXT", "INPUT"], ...shown.map(rowOf)]);
    for (const { id, error } of flags.json ? [] : shown)
      if (error)
        say(`${oneLine(id, 200)} cannot start its run, and will be tried again: ${oneLine(error.message, 500)}`);
    if (found.length > limit) say("There are more. Raise --limit to see them.");
  });
}

function add([file = "", task = "", ...rest]: string[], flags: Flags): Promise<void> {
  const { id, cron, timeZone, at, thread: threadId, tenant: tenantId, user: userId } = flags;
  if (!isAgentFile(file) || rest.length > 0 || (cron === undefined) === (at === undefined))
    throw usage(
      'Give an agent file, a task in quotes, and --cron or --at, as in: stepwell schedules add agent.ts "Write the report" --cron "0 8 * * *"',
    );
  return withAgents(file, { ...flags, isOffline: true }, async ({ runtime, agent, launch }) => {
    if (!task.trim() && requireDefinition(agent).kind === "agent") throw usage("Give the agent a task, in quotes.");
    const options = { id, cron, timeZone, at, threadId, tenantId, userId, launch };
    const added = await runtime.schedule(agent, inputOf(agent, task), options);
    if (flags.json) printJson(added);
    if (added.nextAt === undefined) return say(`The schedule ${oneLine(added.id, 200)} has already run.`);
    say(`The schedule ${oneLine(added.id, 200)} is next due at ${timeOf(added.nextAt)}.`);
    say(`A worker starts its runs: ${nextCommand(`worker ${quote(file)}`, flags)}`);
  });
}

function remove([id, ...rest]: string[], flags: Flags): Promise<void> {
  if (!id || rest.length > 0) throw usage("Give the id of one schedule, as in: stepwell schedules remove daily");
  return withExistingStore(flags, async (store) => {
    if (!(await (await createRuntime({ store })).unschedule(id, { tenantId: flags.tenant })))
      throw new StepwellError("schedule_not_found", `There is no schedule "${id}". "stepwell schedules" lists them.`);
    if (flags.json) printJson({ deleted: true });
    say(`The schedule ${oneLine(id, 200)} is removed.`);
  });
}
