import type { RunEvent } from "../index.ts";
import { withoutAdvice } from "../journal/errors.ts";
import { foldRun } from "../journal/journal.ts";
import type { Store } from "../journal/store.ts";
import { describeTime, isScreen, oneLine, paint, say, widthOf } from "./terminal.ts";

const { stderr } = process;
/** The milliseconds between two drawings of the bar, and between two lines where there is no screen. */
const EVERY = { screen: 100, log: 5000 };
const BAR = 24;
const FAILURES_SHOWN = 10;

/** Shows how far a batch has come, in place of all that its agents do. */
export class Progress {
  readonly #total: number;
  /** Whether each record that has ended went well, by its path. */
  readonly #ended = new Map<string, boolean>();
  #failed = 0;
  #start = { at: Date.now(), count: 0 };
  #drawnAt = 0;
  #drawnCount = -1;

  constructor(total: number) {
    this.#total = total;
  }

  /** Takes in what a run has done before. */
  async after(store: Store, runId: string): Promise<this> {
    await foldRun(store, runId, (event) => {
      if (event.type === "ended" && event.scope === undefined) this.#count(event.path, !event.error);
    });
    this.#start = { at: Date.now(), count: this.#ended.size };
    return this;
  }

  show(event: RunEvent): void {
    if (event.type === "work-end" && event.scope === undefined) {
      this.#count(event.path, !event.error);
      if (event.error && this.#failed <= FAILURES_SHOWN) {
        if (isScreen(stderr)) stderr.write("\r\x1b[K");
        say(
          paint(
            "red",
            oneLine(`✗ ${event.path.replace("item-", "record ")}: ${withoutAdvice(event.error.message)}`, 300),
          ),
        );
      }
    }
    if (Date.now() - this.#drawnAt >= EVERY[isScreen(stderr) ? "screen" : "log"]) this.#draw();
  }

  end(): void {
    if (isScreen(stderr) || this.#drawnCount !== this.#ended.size) this.#draw();
    if (isScreen(stderr)) say("");
  }

  #count(path: string, isDone: boolean): void {
    if (!/^item-\d+$/.test(path)) return;
    this.#failed += Number(!isDone) - Number(this.#ended.get(path) === false);
    this.#ended.set(path, isDone);
  }

  #draw(): void {
    const [count, total, now] = [this.#ended.size, this.#total, Date.now()];
    const filled = Math.floor((BAR * count) / total);
    const left = ((now - this.#start.at) * (total - count)) / (count - this.#start.count);
    const facts = [
      `${count.toLocaleString("en-US")} of ${total.toLocaleString("en-US")}`,
      this.#failed > 0 && `${this.#failed} failed`,
      left > 1000 && left < Infinity && `about ${describeTime(left)} left`,
    ];
    const line = `${"█".repeat(filled)}${"░".repeat(BAR - filled)} ${facts.filter(Boolean).join(" · ")}`;
    stderr.write(isScreen(stderr) ? `\r\x1b[K${oneLine(line, widthOf(stderr) - 1)}` : `${line}\n`);
    [this.#drawnAt, this.#drawnCount] = [now, count];
  }
}
