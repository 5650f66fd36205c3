import { createInterface, type Interface } from "node:readline";
import { setTimeout as delay } from "node:timers/promises";
import { onSignal } from "./signals.ts";
import { say } from "./terminal.ts";

const { stdin, stderr } = process;

/** Keys that come within this many milliseconds of each other were not typed one by one. */
export const BURST = 30;

/** Asks for a line, or for all the lines of a paste. It reads decisions, and a chat's messages where the cursor cannot move. */
export class Prompt {
  /** It is nothing if the person presses Ctrl-C or Ctrl-D, or the process gets SIGTERM. */
  readonly answer: Promise<string | undefined>;
  readonly #reader: Interface;
  /** Until the first line has been entered. */
  #isAsking = true;

  constructor(question: string, history?: string[]) {
    const reader = createInterface({ input: stdin, output: stderr, history, prompt: question });
    this.#reader = reader;
    const lines: string[] = [];
    let timer: NodeJS.Timeout | undefined;
    const off = onSignal(["SIGTERM"], () => reader.close());
    reader.prompt();
    this.answer = new Promise<string | undefined>((resolve) => {
      reader.once("SIGINT", () => reader.close());
      reader.once("close", () => {
        this.#isAsking = false;
        resolve(undefined);
      });
      reader.on("line", (line) => {
        this.#isAsking = false;
        lines.push(line);
        reader.setPrompt("");
        clearTimeout(timer);
        // A paste may end in the middle of a line, and then waits for Enter.
        timer = setTimeout(() => reader.line === "" && resolve(lines.join("\n")), BURST);
      });
    })
      .then((text) => (text === undefined ? void say("") : text.trim()))
      .finally(() => {
        off();
        reader.close();
      });
  }

  /** Lets `write` print whole lines above the prompt, and keeps what has been typed. */
  above(write: () => void): void {
    if (!this.#isAsking && this.#reader.line === "") {
      write();
      return;
    }
    say("");
    write();
    this.#reader.prompt(true);
    stderr.write(this.#reader.line);
  }

  close(): void {
    this.#reader.close();
  }
}

/** Drops whatever was typed ahead, so that it cannot answer a question that the person has not seen. */
export async function discardTypeahead(): Promise<void> {
  const drop = () => {};
  stdin.setRawMode(true).on("data", drop).resume();
  await delay(BURST);
  stdin.setRawMode(false).off("data", drop).pause();
}
