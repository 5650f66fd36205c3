import type { RunEvent } from "../index.ts";
import { withoutAdvice } from "../journal/errors.ts";
import { foldRun } from "../journal/journal.ts";
import type { Store } from "../journal/store.ts";
import { Bar } from "./bar.ts";

const isRecord = ({ path, scope }: { path: string; scope?: string }) => scope === undefined && /^item-\d+$/.test(path);

/** Shows how far a batch has come, in place of all that its agents do. */
export class Progress extends Bar {
  /** Takes in what a run has done before. */
  async after(store: Store, runId: string): Promise<this> {
    await foldRun(store, runId, (event) => {
      if (event.type === "ended" && isRecord(event)) this.count(event.path, !event.error, false);
    });
    return this;
  }

  show(event: RunEvent): void {
    if (event.type === "work-end" && isRecord(event)) {
      this.count(event.path, !event.error);
      if (event.error) this.fault(`${event.path.replace("item-", "record ")}: ${withoutAdvice(event.error.message)}`);
    }
    this.update();
  }
}
