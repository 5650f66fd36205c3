import { describeTime } from "../journal/words.ts";
import { isScreen, oneLine, paint, say, widthOf } from "./terminal.ts";

const { stderr } = process;
/** The milliseconds between two drawings of the bar, and between two lines where there is no screen. */
const EVERY = { screen: 100, log: 5000 };
const BAR = 24;
const FAILURES_SHOWN = 10;

/** A progress bar over some items. */
export class Bar {
  readonly #total: number;
  /** Whether each item that has ended went well. */
  readonly #ended = new Map<unknown, boolean>();
  #failed = 0;
  #start = { at: Date.now(), count: 0 };
  #drawnAt = 0;
  #drawnCount = -1;

  constructor(total: number) {
    this.#total = total;
  }

  /** Counts an item as ended. One that ended before this process began says nothing of the pace. */
  count(item: unknown, isGood: boolean, isNew = true): void {
    if (!isNew && !this.#ended.has(item)) this.#start.count++;
    this.#failed += Number(!isGood) - Number(this.#ended.get(item) === false);
    this.#ended.set(item, isGood);
  }

  /** Says why an item failed, above the bar, for the first few. */
  fault(line: string): void {
    if (this.#failed > FAILURES_SHOWN) return;
    if (isScreen(stderr)) stderr.write("\r\x1b[K");
    say(paint("red", oneLine(`✗ ${line}`, 300)));
  }

  /** Draws it, unless that was done a moment ago. */
  update(): void {
    if (Date.now() - this.#drawnAt >= EVERY[isScreen(stderr) ? "screen" : "log"]) this.#draw();
  }

  end(): void {
    if (isScreen(stderr) || this.#drawnCount !== this.#ended.size) this.#draw();
    if (isScreen(stderr)) say("");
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
