import { isOver } from "../journal/events.ts";
import type { News, RunSummary } from "../journal/store.ts";
import type { Schedule, Scheduler } from "../runtime/scheduler.ts";
import { explain } from "./errors.ts";
import type { TemporalOptions } from "./options.ts";
import { importSdk } from "./sdk.ts";
import { type Settings, settingsOf } from "./settings.ts";
import { type Queues, work } from "./worker.ts";
import type { Ticket } from "./workflow.ts";

const WORKFLOW = "stepwellRun";
/** How long one call to the server may take, in milliseconds. The outbox sees to another try. */
const DEADLINE = 5000;

/** A runtime's `scheduler`: Temporal decides which worker drives which run. The store has to be PostgreSQL. */
export function temporal(options: TemporalOptions = {}): Scheduler {
  const settings = settingsOf(options);
  return { connect: (store) => connect(settings, store) };
}

async function connect(settings: Settings, store: string): Promise<Schedule> {
  const { Client, Connection, WorkflowNotFoundError } = await importSdk("client");
  const { namespace, ...where } = settings;
  const fail = (error: unknown) => Promise.reject(explain(error, settings));
  // With no interceptors it does not retry, so a wrong address is told at once.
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
  const startOf = ({ id, agent }: RunSummary) => ({
    workflowId: idOf(id),
    taskQueue: queues.workflows,
    args: [{ runId: id, queue: queues.of(agent) } satisfies Ticket],
  });
  const unlessGone = (error: unknown) => error instanceof WorkflowNotFoundError || Promise.reject(error);

  const signal = (run: RunSummary, news: News) =>
    client.signalWithStart(WORKFLOW, { ...startOf(run), signal: news, signalArgs: [{ isOver: false }] });

  return {
    tell: ({ runId, run, news }) =>
      call(() =>
        run && !isOver(run.status)
          ? signal(run, news)
          : client.getHandle(idOf(runId)).signal(news, { isOver: true }).catch(unlessGone),
      ),
    ensure: (run) =>
      call(async () => {
        const { status, raw } = Object(await client.getHandle(idOf(run.id)).describe().catch(unlessGone));
        const isAtIt = status?.name === "RUNNING" && (raw.pendingWorkflowTask || raw.pendingActivities?.length > 0);
        if (!isAtIt) await signal(run, "changed");
      }),
    work: (shift) => work(settings, queues, shift).catch(fail),
    close: () => connection.close(),
  };
}
