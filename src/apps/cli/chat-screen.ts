// The bottom of a chat's screen: the reply that is being written, the message that is being typed, and a status line.
// Everything else is printed above it. Only a chat at a terminal imports this file.

import { emitKeypressEvents, type Key, moveCursor } from "node:readline";
import { wrapAnsi } from "fast-wrap-ansi";
import { isScreen } from "../../util/progress.ts";
import { Editor } from "./chat-editor.ts";
import { MarkdownStream, renderMarkdown } from "./chat-markdown.ts";
import { BURST } from "./prompt.ts";
import { heightOf, oneLine, paint, print, sanitize, say, setOutputGuard, widthOf } from "./terminal.ts";

const { stdin, stdout, stderr } = process;

/** In bracketed paste mode, the terminal marks the start and the end of a paste. */
const PASTE_MODE = { on: "\x1b[?2004h", off: "\x1b[?2004l" };
/** Clack hides the terminal's own cursor. This one needs no colours. */
const CURSOR = { on: "\x1b[7m", off: "\x1b[27m" };
/** The least time between two drawings, in milliseconds. */
const FRAME = 30;

/** Reads a chat's messages at a terminal, also while a reply is being written. */
export class ChatScreen {
  #interject: ((text: string) => boolean) | undefined;
  readonly #history: string[];
  /** Messages that nobody has asked for yet. `undefined` is the end of the input. */
  readonly #queue: (string | undefined)[] = [];
  #onQueued: (() => void) | undefined;
  /** Set while a request waits for the editor to be empty. */
  #onEmpty: (() => void) | undefined;
  #open: { editor: Editor; stop: AbortController } | undefined;
  #status = "";
  #reply: (() => string[]) | undefined;
  #isHidden = false;
  #paste: string | undefined;
  #enter: NodeJS.Timeout | undefined;
  #drawing: NodeJS.Timeout | undefined;

  constructor(history: string[]) {
    this.#history = history;
    emitKeypressEvents(stdin);
    this.#attach();
  }

  /** The next message, or nothing after Ctrl-D. */
  async next(): Promise<string | undefined> {
    while (this.#queue.length === 0) await new Promise<void>((resolve) => (this.#onQueued = resolve));
    return this.#queue.shift();
  }

  /** Lends the terminal to another prompt. A half-typed message is finished first, so that its keys cannot answer that prompt. */
  async lend<T>(work: () => Promise<T>): Promise<T | undefined> {
    if (this.#open?.editor.userInput) {
      const emptied = new Promise<void>((resolve) => (this.#onEmpty = resolve));
      this.#draw();
      await emptied;
    }
    if (!this.#open) return undefined;
    this.close();
    return work().finally(() => this.#attach());
  }

  /** During a reply, `interject` is offered each message first and returns whether it has taken it. Ctrl-C is then for the reply. */
  setInterject(interject: ((text: string) => boolean) | undefined): void {
    this.#interject = interject;
    this.#drawSoon();
  }

  /** Says what is going on, or nothing. */
  setStatus(status: string): void {
    if (status !== this.#status) this.#drawSoon();
    this.#status = status;
  }

  /** Shows the part of a reply that may still change. */
  setReply(lines: (() => string[]) | undefined): void {
    this.#reply = lines;
    this.#drawSoon();
  }

  /** A renderer for a reply that arrives in pieces. */
  markdown(stream: NodeJS.WriteStream): MarkdownStream {
    return new MarkdownStream(stream);
  }

  /** Prints a whole reply. A pipe gets it as the model wrote it. */
  printAnswer(text: string): void {
    print(isScreen(stdout) ? renderMarkdown(text, stdout).join("\n") : text);
  }

  /** Erases the editor, and gives the terminal its settings back. */
  close(): void {
    if (!this.#open) return;
    clearTimeout(this.#enter);
    [this.#enter, this.#paste, this.#isHidden] = [undefined, undefined, true];
    this.#open.stop.abort();
    this.#open = undefined;
    // Clack ends with a line break.
    moveCursor(stderr, 0, -1);
    stderr.off("resize", this.#onResize).write(PASTE_MODE.off);
    stdin.off("keypress", this.#onKey).off("end", this.#onEnd).setRawMode(false).pause();
    process.off("exit", this.#onExit);
    setOutputGuard(undefined);
    this.#release();
  }

  #attach(text = ""): void {
    const stop = new AbortController();
    const editor: Editor = new Editor({
      history: this.#history,
      render: () => this.#frame(editor),
      signal: stop.signal,
    });
    [this.#open, this.#isHidden] = [{ editor, stop }, false];
    editor.setText(text);
    stdin.setRawMode(true).on("keypress", this.#onKey).on("end", this.#onEnd).resume();
    stderr.on("resize", this.#onResize).write(PASTE_MODE.on);
    process.on("exit", this.#onExit);
    void editor.prompt();
    setOutputGuard((write) => {
      this.#isHidden = true;
      this.#draw();
      write();
      this.#isHidden = false;
      this.#draw();
    });
  }

  readonly #onResize = () => this.#draw();
  readonly #onExit = () => this.close();
  readonly #onEnd = () => this.#enqueue(undefined);

  readonly #onKey = (char: string | undefined, key: Key) => {
    const editor = this.#open?.editor;
    if (!editor) return;
    // A terminal that does not mark a paste sends its keys faster than anyone types.
    const wasEnter = this.#enter !== undefined;
    clearTimeout(this.#enter);
    this.#enter = undefined;
    if (wasEnter) editor.insert("\n");

    if (key.name === "paste-start") this.#paste = "";
    else if (key.name === "paste-end") {
      editor.insert((this.#paste ?? "").replace(/\r\n?/g, "\n").replace(/[^\P{Cc}\n\t]/gu, ""));
      this.#paste = undefined;
    } else if (this.#paste !== undefined) this.#paste += char ?? "";
    else if (key.name === "return" && !key.meta) this.#onEnter(editor);
    else if (key.name === "return" || (key.name === "enter" && !wasEnter)) editor.insert("\n");
    else if (key.ctrl && key.name === "c") this.#interrupt(editor);
    else if (key.ctrl && key.name === "d" && editor.userInput === "") this.#enqueue(undefined);
    else if (key.ctrl && key.name === "z") this.#suspend(editor);
    else editor.press(char, key);
    if (editor.userInput === "") this.#release();
    this.#drawSoon();
  };

  #onEnter(editor: Editor): void {
    const { userInput: text, cursor } = editor;
    if (text[cursor - 1] === "\\") editor.setText(`${text.slice(0, cursor - 1)}\n${text.slice(cursor)}`, cursor);
    else this.#enter = setTimeout(() => this.#submit(editor), BURST);
  }

  #submit(editor: Editor): void {
    this.#enter = undefined;
    const text = editor.take().trim();
    if (text) {
      if (this.#history.at(-1) !== text) this.#history.push(text);
      say(`\n${paint("bold", `› ${sanitize(text).replaceAll("\n", "\n  ")}`)}`);
      if (!this.#interject?.(text)) this.#enqueue(text);
    }
    this.#release();
    this.#drawSoon();
  }

  #enqueue(text: string | undefined): void {
    this.#queue.push(text);
    this.#onQueued?.();
  }

  #release(): void {
    this.#onEmpty?.();
    this.#onEmpty = undefined;
  }

  /** In raw mode Ctrl-C is a key, so the signal is raised here. If nothing listens for it, as after a first one, it ends the process. */
  #interrupt(editor: Editor): void {
    if (editor.userInput && (!this.#interject || this.#onEmpty)) editor.take();
    else if (!process.emit("SIGINT", "SIGINT")) {
      this.close();
      process.kill(process.pid, "SIGINT");
    }
  }

  #suspend({ userInput }: Editor): void {
    const onEmpty = this.#onEmpty;
    this.#onEmpty = undefined;
    this.close();
    // It returns when the job is continued.
    if (process.platform !== "win32") process.kill(0, "SIGTSTP");
    this.#attach(userInput);
    this.#onEmpty = onEmpty;
  }

  #drawSoon(): void {
    this.#drawing ??= setTimeout(() => this.#draw(), FRAME);
  }

  #draw(): void {
    clearTimeout(this.#drawing);
    this.#drawing = undefined;
    this.#open?.editor.draw();
  }

  /** It is never taller than the screen, since rows that have scrolled away could not be erased. */
  #frame({ userInput: text, cursor }: Editor): string {
    if (this.#isHidden) return "";
    const width = widthOf(stderr);
    const height = Math.max(1, Math.floor((heightOf(stderr) - 3) / 2));
    const rowsOf = (lines: string, columns: number) =>
      wrapAnsi(lines.replaceAll("\t", "    "), columns, { hard: true, trim: false }).split("\n");

    const [current = "\n"] = text.slice(cursor);
    const marked = `${CURSOR.on}${current === "\n" ? " " : sanitize(current)}${CURSOR.off}`;
    const rest = text.slice(current === "\n" ? cursor : cursor + current.length);
    const rows = rowsOf(sanitize(text.slice(0, cursor)) + marked + sanitize(rest), width - 3);
    const first = Math.max(0, rows.findIndex((row) => row.includes(CURSOR.on)) - height + 1);
    const input = rows
      .map((row, index) => `${index === 0 ? paint("bold", "›") : " "} ${row}`)
      .slice(first, first + height);

    const reply = this.#reply?.().slice(-height) ?? [];
    const replyRows = reply.length > 0 ? rowsOf(reply.join("\n"), width).slice(-height) : [];
    const hint = paint(this.#onEmpty ? "yellow" : "dim", oneLine(this.#hint(), width - 2));
    // Clack draws from the first row that differs, which must exist in both frames. So no row equals the hidden frame's.
    return [...replyRows, "", ...input, hint].map((row) => row || " ").join("\n");
  }

  #hint(): string {
    if (this.#onEmpty) return "A request is waiting. Send your message, or clear it with Ctrl-C.";
    if (this.#status) return `… ${this.#status}`;
    return this.#interject
      ? "Type to steer the reply. Ctrl-C stops it."
      : "Enter sends. Ctrl-J adds a line. /help lists the commands.";
  }
}
