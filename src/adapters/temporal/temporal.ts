import { isOver } from "../../core/journal/events.ts";
import type { RunSummary } from "../../core/journal/indexes.ts";
import type { RunChange } from "../../core/journal/outbox.ts";
import type { Scheduler, SchedulerConnection } from "../../core/runtime/scheduler.ts";
import { hash } from "../../util/hash.ts";
import { explain } from "./errors.ts";
import type { TemporalOptions } from "./options.ts";
import { importSdk } from "./sdk.ts";
import { type Settings, settingsOf } from "./settings.ts";
import { type Queues, work } from "./worker.ts";
import type { WorkflowInput } from "./workflow.ts";

const WORKFLOW = "stepwellRun";
/** How long one call to the server may take, in milliseconds. The outbox retries a call that times out. */
const DEADLINE = 5000;

/** A runtime's `scheduler`: Temporal decides which worker executes which run. The store has to be PostgreSQL. */
export function temporal(options: TemporalOptions = {}): Scheduler {
  const settings = settingsOf(options);
  return { connect: (store) => connect(settings, store) };
}

async function connect(settings: Settings, store: string): Promise<SchedulerConnection> {
  const { Client, Connection, WorkflowNotFoundError } = await importSdk("client");
  const { namespace, ...where } = settings;
  const fail = (error: unknown) => Promise.reject(explain(error, settings));
  // With no interceptors it does not retry, so a wrong address is reported at once.
  const connection = await Promise.resolve()
    .then(() => Connection.lazy({ ...where, interceptors: [], channelArgs: { "grpc.max_reconnect_backoff_ms": 2000 } }))
    .catch(fail);
  const call = (send: () => Promise<unknown>) =>
    connection.withDeadline(Date.now() + DEADLINE, send).then(() => {}, fail);
  await call(() => connection.workflowService.describeNamespace({ namespace })).catch(async (error) => {
    await connection.close();
    throw error;
  });

  const client = new Client({ connection, namespace }).workflow;
  // A worker must not be handed a run of another store, such as staging's, which it would find missing.
  const queues: Queues = {
    workflows: `stepwell-${store}`,
    of: (agent) => `stepwell-${store}/${JSON.stringify(agent).slice(1, -1)}`,
  };
  const idOf = (runId: string) => `${queues.workflows}/${runId}`;
  const startOf = ({ id, agent, tenantId }: RunSummary) => ({
    workflowId: idOf(id),
    taskQueue: queues.workflows,
    args: [{ runId: id, queue: queues.of(agent) } satisfies WorkflowInput],
    // The workflow's activities inherit it. A key has at most 64 bytes, and Temporal is told no tenant's name.
    ...(tenantId !== undefined && { priority: { fairnessKey: hash(JSON.stringify(tenantId), 32) } }),
  });
  const ignoreNotFound = (error: unknown) =>
    error instanceof WorkflowNotFoundError ? undefined : Promise.reject(error);

  const signal = (run: RunSummary, change: RunChange) =>
    client.signalWithStart(WORKFLOW, { ...startOf(run), signal: change, signalArgs: [{ isOver: false }] });

  return {
    notify: ({ runId, run, change }) =>
      call(() =>
        run && !isOver(run.status)
          ? signal(run, change)
          : client.getHandle(idOf(runId)).signal(change, { isOver: true }).catch(ignoreNotFound),
      ),
    ensure: (run) =>
      call(async () => {
        const found = await client.getHandle(idOf(run.id)).describe().catch(ignoreNotFound);
        const isScheduled =
          found?.status.name === "RUNNING" && (found.raw.pendingWorkflowTask || found.raw.pendingActivities?.length);
        if (!isScheduled) await signal(run, "changed");
      }),
    work: (offer) => work(settings, queues, offer).catch(fail),
    close: () => connection.close(),
  };
}
