/** Where progress is written. */
export interface Output {
  isTTY?: boolean;
  columns?: number;
  write(text: string): unknown;
}

/** A transfer that is being shown. */
export interface Progress {
  update(done: number): void;
  end(): void;
}

const CLEAR_LINE = "\r\x1b[K";
const BAR_WIDTH = 24;
const REDRAW_MS = 100;

/** Writes one line for the person who is waiting. */
export function say(line: string, output: Output = process.stderr): void {
  output.write(`${output.isTTY ? CLEAR_LINE : ""}${line}\n`);
}

/** A size as people read it, such as `1.9 GB`. */
export function formatBytes(bytes: number): string {
  if (bytes >= 1e9) return `${(bytes / 1e9).toFixed(1)} GB`;
  return bytes >= 1e6 ? `${Math.round(bytes / 1e6)} MB` : `${Math.ceil(bytes / 1e3)} kB`;
}

/** Announces a transfer of `total` bytes, then follows it: with a bar on a terminal, else with a line a quarter. */
export function showProgress(title: string, total: number, output: Output = process.stderr): Progress {
  say(`${title} (${formatBytes(total)})`, output);
  let drawnAt = 0;
  let quarters = 0;
  return {
    update(done) {
      const share = Math.min(1, done / total);
      const figures = `${Math.floor(share * 100)}%, ${formatBytes(done)} of ${formatBytes(total)}`;
      if (!output.isTTY) {
        if (Math.floor(share * 4) > quarters) say(`  ${figures}`, output);
        quarters = Math.floor(share * 4);
      } else if (Date.now() - drawnAt >= REDRAW_MS) {
        drawnAt = Date.now();
        const bar = "█".repeat(Math.round(share * BAR_WIDTH)).padEnd(BAR_WIDTH, "░");
        // A line that wraps could not be redrawn.
        output.write(CLEAR_LINE + `${bar} ${figures}`.slice(0, (output.columns || 80) - 1));
      }
    },
    end() {
      if (output.isTTY) output.write(CLEAR_LINE);
    },
  };
}
