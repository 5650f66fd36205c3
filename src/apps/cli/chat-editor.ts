import type { Key } from "node:readline";
import { PassThrough, Writable } from "node:stream";
import { MultiLinePrompt } from "@clack/core";
import { heightOf, widthOf } from "./terminal.ts";

/** The terminal, with a size even where it reports none, as in some containers. */
class Output extends Writable {
  get columns(): number {
    return widthOf(process.stderr);
  }

  get rows(): number {
    return heightOf(process.stderr);
  }

  override _write(chunk: Buffer, _encoding: string, done: () => void): void {
    process.stderr.write(chunk);
    done();
  }
}

/** Clack's editor for several lines, with history and the usual Ctrl keys. Its owner gives it the keys, and decides what Enter does. */
export class Editor extends MultiLinePrompt {
  readonly #history: string[];
  /** How far back in the history the text is from, and what had been typed before the first step back. */
  #recalled = { steps: 0, draft: "" };

  constructor(options: { history: string[]; render(): string; signal: AbortSignal }) {
    super({ render: options.render, signal: options.signal, input: new PassThrough(), output: new Output() });
    this.#history = options.history;
  }

  /** Draws the editor again. Clack has no method for that, but does it on this event. */
  draw(): void {
    this.output.emit("resize");
  }

  /** Replaces the text. */
  setText(text: string, cursor = text.length): void {
    this._setUserInput(text);
    this._cursor = cursor;
  }

  /** Adds text at the cursor. */
  insert(text: string): void {
    this.#replace(this.cursor, this.cursor, text);
  }

  /** Empties the editor, and returns its text. */
  take(): string {
    const text = this.userInput;
    this.setText("");
    this.#recalled = { steps: 0, draft: "" };
    return text;
  }

  /** Edits the text as a key asks. */
  press(char: string | undefined, key: Key): void {
    const { userInput: text, cursor } = this;
    const [before, after] = [text.slice(0, cursor), text.slice(cursor)];
    const lineStart = before.lastIndexOf("\n") + 1;
    const lineEnd = cursor + `${after}\n`.indexOf("\n");
    const wordStart = before.trimEnd().search(/\S*$/);
    const wordEnd = cursor + (/^\s*\S*/.exec(after)?.[0].length ?? 0);
    const name = `${key.ctrl ? "ctrl-" : key.meta ? "alt-" : ""}${key.name}`;
    const is = (...names: string[]) => names.includes(name);
    if (is("up") && lineStart === 0) this.#recall(1);
    else if (is("down") && lineEnd === text.length) this.#recall(-1);
    else if (is("home", "ctrl-a")) this.setText(text, lineStart);
    else if (is("end", "ctrl-e")) this.setText(text, lineEnd);
    else if (is("ctrl-left", "alt-left", "alt-b")) this.setText(text, wordStart);
    else if (is("ctrl-right", "alt-right", "alt-f")) this.setText(text, wordEnd);
    else if (is("ctrl-w", "alt-backspace")) this.#replace(wordStart, cursor);
    else if (is("ctrl-u")) this.#replace(lineStart, cursor);
    else if (is("ctrl-k")) this.#replace(cursor, lineEnd);
    else if (is("up", "down", "left", "right", "backspace", "delete")) this.emit("key", undefined, key);
    else if (char && !key.meta && /^(\P{Cc}|\t)+$/u.test(char)) this.insert(char);
  }

  #replace(from: number, to: number, text = ""): void {
    this.setText(this.userInput.slice(0, from) + text + this.userInput.slice(to), from + text.length);
  }

  #recall(by: 1 | -1): void {
    const steps = this.#recalled.steps + by;
    if (steps < 0 || steps > this.#history.length) return;
    const draft = this.#recalled.steps === 0 ? this.userInput : this.#recalled.draft;
    this.#recalled = { steps, draft };
    this.setText(steps === 0 ? draft : (this.#history.at(-steps) as string));
  }
}
