import { addUsage, NO_USAGE, type Usage } from "../../core/journal/usage.ts";
import type { RunEvent } from "../../index.ts";
import { describeTime } from "../../util/format.ts";
import { asText, isObject } from "../../util/json.ts";
import { eraseLine, isScreen } from "../../util/progress.ts";
import { clip } from "../../util/text.ts";
import { CallProgress } from "./call-progress.ts";
import type { ChatScreen } from "./chat-screen.ts";
import {
  describeCompaction,
  describeUsage,
  oneLine,
  paint,
  type Style,
  sanitize,
  say,
  widthOf,
  writeLine,
} from "./terminal.ts";

const { stdout, stderr } = process;

/** How many of a command's last lines a chat shows. */
const OUTPUT_LINES = 8;

/** Turns streamed text into lines: those that are final, and the rest. */
interface Writer {
  push(piece: string): string[];
  rest(): string[];
}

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

  readonly #screen: ChatScreen | undefined;
  /** With a screen: renders the text that is streaming. */
  #writer: Writer | undefined;

  constructor(mayPrintAnswer: boolean, screen?: ChatScreen) {
    this.#screen = screen;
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
        for (const [name, input] of this.#calls.values()) line("→", `${name} ${this.#describeInput(input)}`, "cyan");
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
        if (event.grantId)
          line("✓", `${event.toolName} is always allowed here (${event.grantId.slice(0, 6)})`, "dim", 1);
        if (event.risk) line("!", `${event.toolName} is ${event.risk} risk`, "yellow", 1);
        break;
      case "tool-progress":
        if (!this.#isLive) for (const text of this.#progress.takeLog()) line("…", text, "dim", 1);
        break;
      case "tool-background":
        this.#background.add(event.toolCallId);
        line("⋯", `${this.#names.get(event.toolCallId) ?? "The call"} continues in the background`, "dim", 1);
        break;
      case "tool-result":
        if (this.#screen && event.toolName === "shell" && depth === 0)
          this.#output(this.#label(event), asText(event.output));
        else if (!event.providerExecuted)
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
        line("!", event.text, "yellow");
        break;
      case "warning":
        // Its advice comes last, so it is not cut to the terminal's width.
        this.end();
        say(`${"  ".repeat(depth)}${paint("yellow", `! ${oneLine(event.message, 800)}`)}`);
        break;
    }
    this.#status();
  }

  /** Leaves the cursor at the start of an empty line. */
  end(): void {
    this.#endStream();
    this.#clear();
  }

  /** A chat names only the command or the file. An approval shows the rest. */
  #describeInput(input: unknown): string {
    const subject = this.#screen && isObject(input) && (input.command ?? input.path);
    return typeof subject === "string" ? subject : asText(input);
  }

  /** The end of a command's output, which is where tests and compilers sum up. */
  #output(label: string, text: string): void {
    this.end();
    const lines = text.split("\n");
    const omitted = lines.length > OUTPUT_LINES ? [`(${lines.length - OUTPUT_LINES} earlier lines)`] : [];
    const shown = [...(label ? [label] : []), ...omitted, ...lines.slice(-OUTPUT_LINES)].map(
      (line, index) =>
        `  ${index === 0 ? "←" : " "} ${clip(sanitize(line).replaceAll("\t", "    "), widthOf(stderr) - 5)}`,
    );
    say(shown.map((line) => paint("dim", line)).join("\n"));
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
    say(`${"  ".repeat(depth)}${style ? paint(style, shown) : shown}`);
  }

  #stream(kind: "text" | "reasoning", text: string): void {
    if (this.#streaming !== kind) this.end();
    this.#streaming = kind;
    if (kind === "text") this.#hasStreamed = true;
    if (kind === "text" && this.#out === stdout) this.printed += text;
    if (this.#screen) {
      const writer = this.#writer ?? (kind === "text" ? this.#screen.markdown(this.#out) : dimmedLines());
      this.#writer = writer;
      this.#screen.setReply(() => writer.rest());
      this.#print(writer.push(text));
    } else if (kind === "text") this.#out.write(sanitize(text));
    else stderr.write(paint("dim", sanitize(text)));
  }

  #print(lines: string[]): void {
    if (lines.length > 0) writeLine(this.#streaming === "text" ? this.#out : stderr, lines.join("\n"));
  }

  #endStream(): void {
    if (this.#writer) {
      this.#screen?.setReply(undefined);
      this.#print(this.#writer.rest());
    } else if (this.#streaming) stderr.write("\n");
    [this.#streaming, this.#writer] = [undefined, undefined];
  }

  /** Drawn only when something happens, so that it cannot fight with a download's progress bar. */
  #status(): void {
    const activity = this.#progress.summary || this.#activity;
    const used = this.#usage.inputTokens > 0 ? ` · ${describeUsage(this.#usage)}` : "";
    this.#screen?.setStatus(this.#streaming || !activity ? "" : activity + used);
    if (this.#screen || !this.#isLive || this.#streaming || !activity) return;
    eraseLine(stderr);
    stderr.write(`${paint("dim", oneLine(`… ${activity}${used}`, widthOf(stderr) - 2))}\r`);
    this.#hasStatus = true;
  }

  #clear(): void {
    this.#screen?.setStatus("");
    if (this.#hasStatus) eraseLine(stderr);
    this.#hasStatus = false;
  }
}

/** Writes reasoning as it is, a line at a time. */
function dimmedLines(): Writer {
  let pending = "";
  const dim = (line: string) => paint("dim", sanitize(line));
  return {
    push(piece) {
      const lines = (pending + piece).split("\n");
      pending = lines.pop() ?? "";
      return lines.map(dim);
    },
    rest: () => (pending ? [dim(pending)] : []),
  };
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
