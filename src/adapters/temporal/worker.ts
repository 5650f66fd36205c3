import type { Context } from "@temporalio/activity";
import type { Logger, Worker, WorkerOptions } from "@temporalio/worker";
import type { WorkerOffer } from "../../core/runtime/scheduler.ts";
import { onAbort } from "../../util/signals.ts";
import { bundleOf } from "./bundle.ts";
import { importSdk } from "./sdk.ts";
import type { Settings } from "./settings.ts";
import type { Activities } from "./workflow.ts";

/** A third of the workflow's heartbeat timeout, in milliseconds. */
const HEARTBEAT = 2000;
/**
 * How many workflow tasks a worker takes at once. One thread executes them all, and each times out 10 seconds after it
 * was taken. With the SDK's 40, a worker that is short of CPU spends it on tasks that have already timed out.
 */
const WORKFLOW_TASKS = 8;

/** Where a store's workflows wait for a worker, and where the runs of one of its agents do. */
export interface Queues {
  workflows: string;
  of(agent: string): string;
}

/** Runs the workflows of a store, and the activities of the agents that this process knows. */
export async function work({ namespace, ...settings }: Settings, queues: Queues, offer: WorkerOffer): Promise<void> {
  const [sdk, { ApplicationFailure, Context }] = await Promise.all([importSdk("worker"), importSdk("activity")]);
  const logger = installRuntime(sdk);
  const workflowBundle = await bundleOf(sdk, logger);
  if (offer.signal.aborted) return;
  const connection = await sdk.NativeConnection.connect(settings);
  const activities: Activities = {
    async drive(runId) {
      const needs = await withHeartbeat(Context.current(), (signal) => offer.pickUp(runId, signal));
      if (needs !== "held") return needs;
      // Unlike a timer, another attempt adds nothing to the history.
      throw ApplicationFailure.create({
        message: "Another process holds the run's thread.",
        nextRetryDelay: "1s",
        category: "BENIGN",
      });
    },
    cancel: offer.cancel,
  };
  const options: WorkerOptions[] = [
    {
      taskQueue: queues.workflows,
      workflowBundle,
      // A history is a dozen events, so any worker can replay it, and none waits for a dead one that had it cached.
      maxCachedWorkflows: 0,
      maxConcurrentWorkflowTaskExecutions: WORKFLOW_TASKS,
      activities: { cancel: activities.cancel },
    },
    ...offer.agents.map((agent) => ({
      taskQueue: queues.of(agent),
      activities,
      maxConcurrentActivityTaskExecutions: Math.min(Math.floor(offer.concurrency), 10_000),
      maxHeartbeatThrottleInterval: HEARTBEAT,
    })),
  ];
  const workers: Worker[] = [];
  const running: Promise<void>[] = [];
  const stop = () => {
    for (const worker of workers) if (worker.getState() === "RUNNING") worker.shutdown();
  };
  const forget = onAbort(offer.signal, stop);
  try {
    for (const each of options) {
      const worker = await sdk.Worker.create({ ...each, connection, namespace });
      workers.push(worker);
      running.push(worker.run());
      running.at(-1)?.catch(stop);
    }
    if (offer.signal.aborted) stop();
    await Promise.all(running);
  } finally {
    forget();
    stop();
    await Promise.allSettled(running);
    await connection.close();
  }
}

async function withHeartbeat<T>(context: Context, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
  const timer = setInterval(() => context.heartbeat(), HEARTBEAT / 2);
  return work(context.cancellationSignal).finally(() => clearInterval(timer));
}

/** The SDK would log every change of state, and take SIGTERM for itself. A program that has set it up keeps its own settings. */
function installRuntime(sdk: typeof import("@temporalio/worker")): Logger {
  const logger = new sdk.DefaultLogger("ERROR", ({ message }) => process.emitWarning(message, "TemporalWarning"));
  try {
    const logging = { filter: sdk.makeTelemetryFilterString({ core: "ERROR", other: "ERROR" }), forward: {} };
    sdk.Runtime.install({ logger, shutdownSignals: [], telemetryOptions: { logging } });
  } catch {
    // It is installed already.
  }
  return logger;
}
