import { createInterface } from "node:readline";
import { setTimeout as delay } from "node:timers/promises";
import { say } from "./terminal.ts";

const { stdin, stderr } = process;

/** Keys that come within this many milliseconds of each other were not typed one by one. */
const BURST = 30;

/** Asks for a line, or for all the lines of a paste. Gives nothing if the person presses Ctrl-C or Ctrl-D. */
export function prompt(question: string, history?: string[]): Promise<string | undefined> {
  const reader = createInterface({ input: stdin, output: stderr, history, prompt: question });
  const lines: string[] = [];
  let timer: NodeJS.Timeout | undefined;
  reader.prompt();
  return new Promise<string | undefined>((resolve) => {
    reader.once("SIGINT", () => reader.close());
    reader.once("close", () => resolve(undefined));
    reader.on("line", (line) => {
      lines.push(line);
      reader.setPrompt("");
      clearTimeout(timer);
      // A paste may end in the middle of a line, and then waits for Enter.
      timer = setTimeout(() => reader.line === "" && resolve(lines.join("\n")), BURST);
    });
  })
    .then((text) => (text === undefined ? void say("") : text.trim()))
    .finally(() => reader.close());
}

/** Drops whatever was typed ahead, so that it cannot answer a question that the person has not seen. */
export async function discardTyping(): Promise<void> {
  const drop = () => {};
  stdin.setRawMode(true).on("data", drop).resume();
  await delay(BURST);
  stdin.setRawMode(false).off("data", drop).pause();
}
