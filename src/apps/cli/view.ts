import { addUsage, NO_USAGE, type Usage } from "../../core/journal/usage.ts";
import type { RunEvent } from "../../index.ts";
import { describeTime } from "../../util/format.ts";
import { asText, isObject } from "../../util/json.ts";
import { eraseLine, isScreen } from "../../util/progress.ts";
import { CallProgress } from "./call-progress.ts";
import { describeCompaction, describeUsage, oneLine, paint, type Style, sanitize, widthOf } from "./terminal.ts";

const { stdout, stderr } = process;

/** Shows a run as it happens: a line for each call and result, the model's words as they come, and a status line. */
export class LiveView {
  /** The text of the latest turn, if it has gone to stdout as it came. */
  printed = "";
  readonly #isLive = isScreen(stderr);
  /** If both streams are the terminal, text can stream to stdout before it is known to be the final answer. */
  readonly #out: NodeJS.WriteStream;
  readonly #depths = new Map<string, number>();
  readonly #calls = new Map<string, [name: string, input: unknown]>();
  readonly #progress = new CallProgress();
  /** The names of the calls, and the ids of those that are in the background. */
  readonly #names = new Map<string, string>();
  readonly #background = new Set<string>();
  #usage: Usage = NO_USAGE;
  #activity = "";
  #hasStatus = false;
  /** The kind of text that the unfinished line contains. */
  #streaming: "text" | "reasoning" | undefined;
  /** Whether the latest turn's text has come in pieces. */
  #hasStreamed = false;
  #inFlight = 0;
  /** The path of the work that began last. */
  #latest = "";

  constructor(mayPrintAnswer: boolean) {
    this.#out = mayPrintAnswer && this.#isLive && isScreen(stdout) ? stdout : stderr;
  }

  show(event: RunEvent): void {
    const depth = event.scope === undefined ? 0 : (this.#depths.get(event.scope) ?? 1);
    const line = (mark: string, text: unknown, style?: Style, indent = 0) =>
      this.#line(depth + indent, mark, text, style);
    this.#progress.apply(event);
    switch (event.type) {
      case "start-step":
        if (depth === 0) [this.printed, this.#hasStreamed] = ["", false];
        this.#activity = "thinking";
        break;
      case "progress":
        this.#activity = describeProgress(event);
        break;
      case "text-delta":
      case "reasoning-delta":
        // Sub-agents may write at the same time, so their text is printed at the end of the turn.
        if (this.#isLive && depth === 0) this.#stream(event.type === "text-delta" ? "text" : "reasoning", event.text);
        break;
      case "finish-step":
        if (depth === 0 && event.finishReason !== "tool-calls" && this.#background.size > 0)
          this.#activity = `waiting for ${[...this.#background].map((id) => this.#names.get(id)).join(", ")}`;
        if (this.#isLive && depth === 0) {
          // A report that began before anyone followed it is not streamed.
          if (!this.#hasStreamed && event.text) this.#stream("text", event.text);
          this.#endStream();
        } else {
          if (event.reasoning.trim()) line("∴", event.reasoning, "dim");
          // While calls are in the background, an answer is not the final one.
          const isInterim = event.finishReason === "tool-calls" || (depth === 0 && this.#background.size > 0);
          if (event.text.trim() && isInterim) line("·", event.text);
        }
        if (event.route) line("⇢", `${event.route.model} (${event.route.reason})`, "dim");
        for (const [name, input] of this.#calls.values()) line("→", `${name} ${asText(input)}`, "cyan");
        this.#inFlight = this.#calls.size;
        this.#calls.clear();
        break;
      case "tool-call":
        this.#names.set(event.toolCallId, event.toolName);
        if (event.isDirect) line("→", `${event.toolName} ${asText(event.input)}`, "cyan");
        else this.#calls.set(event.toolCallId, [event.toolName, event.input]);
        break;
      case "tool-start":
        this.#depths.set(event.path, depth + 1);
        this.#activity = `running ${event.toolName}`;
        if (event.risk) line("!", `${event.toolName} is ${event.risk} risk`, "yellow", 1);
        break;
      case "tool-progress":
        if (!this.#isLive) for (const text of this.#progress.takeLog()) line("…", text, "dim", 1);
        break;
      case "tool-background":
        this.#background.add(event.toolCallId);
        line("⋯", `${this.#names.get(event.toolCallId) ?? "The call"} goes on in the background`, "dim", 1);
        break;
      case "tool-result":
        if (!event.providerExecuted)
          line("←", `${this.#label(event)}${event.repeat ? "(done before) " : ""}${asText(event.output)}`, "dim", 1);
        break;
      case "tool-error":
        line("✗", `${this.#label(event)}${event.error.message}`, "red", 1);
        break;
      case "work-start":
        this.#latest = event.path;
        this.#depths.set(event.path, depth + 1);
        line(
          "▸",
          `${event.path.slice(event.scope ? event.scope.length + 1 : 0)}${event.name ? ` (${event.name})` : ""}`,
          "cyan",
        );
        break;
      case "work-end":
        if (event.error) line("✗", this.#pathLabel(event) + event.error.message, "red", 1);
        else if (event.kind === "agent" && isObject(event.value))
          line("←", this.#pathLabel(event) + event.value.text, "dim", 1);
        break;
      case "usage":
        this.#usage = addUsage(this.#usage, { ...event.usage, usd: event.usage.usd ?? undefined });
        break;
      case "retry":
        [this.printed, this.#hasStreamed] = ["", false];
        line(
          "↻",
          `${event.error.message.replace(/\)\. .*/, ").")} Trying again in ${describeTime(event.delay)}.`,
          "yellow",
        );
        break;
      case "compaction":
        line("≡", describeCompaction(event), "yellow");
        break;
      case "notice":
      case "warning":
        line("!", event.type === "notice" ? event.text : event.message, "yellow");
        break;
    }
    this.#status();
  }

  /** Leaves the cursor at the start of an empty line. */
  end(): void {
    this.#endStream();
    this.#clear();
  }

  /** A result only needs its tool's name when it does not stand right below its call. */
  #label({ toolName, toolCallId }: { toolName: string; toolCallId: string }): string {
    const wasInBackground = this.#background.delete(toolCallId);
    return this.#inFlight === 1 && !wasInBackground ? "" : `${toolName}: `;
  }

  #pathLabel({ path }: { path: string }): string {
    return this.#latest.startsWith(path) ? "" : `${path}: `;
  }

  #line(depth: number, mark: string, text: unknown, style?: Style): void {
    this.end();
    const shown = `${mark} ${oneLine(text, Math.max(20, widthOf(stderr) - 2 * depth - 3))}`;
    stderr.write(`${"  ".repeat(depth)}${style ? paint(style, shown) : shown}\n`);
  }

  #stream(kind: "text" | "reasoning", text: string): void {
    if (this.#streaming !== kind) this.end();
    this.#streaming = kind;
    if (kind === "reasoning") return void stderr.write(paint("dim", sanitize(text)));
    this.#hasStreamed = true;
    this.#out.write(sanitize(text));
    if (this.#out === stdout) this.printed += text;
  }

  #endStream(): void {
    if (this.#streaming) stderr.write("\n");
    this.#streaming = undefined;
  }

  /** Drawn only when something happens, so that it cannot fight with a download's progress bar. */
  #status(): void {
    const activity = this.#progress.summary || this.#activity;
    if (!this.#isLive || this.#streaming || !activity) return;
    const used = this.#usage.inputTokens > 0 ? ` · ${describeUsage(this.#usage)}` : "";
    eraseLine(stderr);
    stderr.write(`${paint("dim", oneLine(`… ${activity}${used}`, widthOf(stderr) - 2))}\r`);
    this.#hasStatus = true;
  }

  #clear(): void {
    if (this.#hasStatus) eraseLine(stderr);
    this.#hasStatus = false;
  }
}

function describeProgress({ phase, done = 0, total }: { phase: string; done?: number; total?: number }): string {
  if (phase === "read" && done === total) return "thinking";
  const words: Record<string, string> = {
    queue: "waiting for the model",
    load: "loading the model",
    read: "reading the prompt",
  };
  return `${words[phase] ?? phase}${total ? ` ${Math.round((100 * done) / total)}%` : ""}`;
}
