// What an executing run asks of its runtime.

import type { Json } from "../../util/json.ts";
import { toJson } from "../../util/json.ts";
import type { Definition, RunServices } from "../call/definition.ts";
import type { Execution } from "../engine/execution.ts";
import { FORMAT } from "../journal/events.ts";
import { leaseLost } from "../journal/journal.ts";
import type { LoadedThread } from "../thread/checkpoint.ts";
import { makeWay } from "./background.ts";
import type { CallOptions, RuntimeContext } from "./context.ts";
import type { RunLease } from "./run-lease.ts";
import { remindersFor } from "./schedules/reminders.ts";
import { deliverSignals } from "./signals.ts";
import { escalate } from "./takeover.ts";

/** The services for one execution. */
export function servicesFor(
  context: RuntimeContext,
  definition: Definition,
  caller: CallOptions,
  { execution, loaded: { run, thread }, lease }: { execution: Execution; loaded: LoadedThread; lease: RunLease },
): RunServices {
  const { store, host } = context;
  const { journal } = execution;
  return {
    mayLeaveThread: context.mode === "normal",

    leaveThread: (calls, answer) =>
      execution.useStore(async () => {
        await lease.leaveThread(journal, ({ usage, models }) =>
          thread.root.steers.length > 0
            ? []
            : [{ type: "backgrounded", text: answer.text, calls, answer: toJson(answer) as Json, usage, models }],
        );
        return run.background !== undefined;
      }),

    async createReport(path, limits) {
      const { threadId, agent, kind, tenantId, userId, requestedBy, data, ...rest } = run.header;
      const { hasDeps, needs, isStreamed, launch, sources } = rest;
      const key = `report ${run.id} ${path}`;
      const header = {
        ...{ threadId, agent, kind, tenantId, userId, requestedBy, data, key },
        ...{ hasDeps, needs, isStreamed, launch, sources, limits },
      };
      const created = {
        type: "run-created",
        format: FORMAT,
        ...header,
        reportFor: run.id,
        movesWaiting: true,
      } as const;
      // Without the fence, a worker that has lost this run could bring back a deleted thread.
      const commit = { runId: host.id(), after: 0, events: [{ ...created, at: host.now() }], fence: lease.current };
      if ((await store.append(commit)) === "fenced") throw leaseLost(run.id);
      if (!context.relay) await makeWay(context, threadId);
      const [report] = await store.runs({ threadId, agent, key, limit: 1 });
      return String(report?.id);
    },

    wake: (runId) => context.wake(runId, caller),

    escalate: (key, reason) => escalate(context, run, key, reason),

    reminders: (setter) => remindersFor(context, definition, run, setter),

    // A replay or a dry run only repeats what has been reported.
    onError: context.interceptor ? () => {} : context.onError,

    deliverSignals: (name) => deliverSignals(context, name, run.header),
  };
}
