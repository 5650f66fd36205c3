import type { CallResult } from "./results.ts";

/** One item of the agent's plan. */
export interface Todo {
  text: string;
  status: "open" | "done" | "cancelled";
}

/** The note that stays word for word through every compaction. */
export const SCRATCHPAD = "scratchpad";

/** What an agent has at hand whatever becomes of its history: its notes, its plan, and pinned facts. */
export class Desk {
  readonly notes = new Map<string, string>();
  todos: Todo[] = [];
  /** By name, the newest last. `index` is that of the tool message that holds the fact, if one does. */
  readonly pins = new Map<string, { text: string; index?: number; part?: number }>();

  /** Takes in what a call has written down. */
  apply({ note, todos }: CallResult): void {
    if (todos) this.todos = todos;
    if (!note) return;
    const text = [note.append && this.notes.get(note.name), note.text].filter(Boolean).join("\n");
    if (text) this.notes.set(note.name, text);
    else this.notes.delete(note.name);
  }

  /** Sets a pin or, with no text, removes it. False if that changes nothing. */
  pin(name: string, text: string | undefined, place: { index?: number; part?: number } = {}): boolean {
    const isNew = this.pins.get(name)?.text !== text;
    this.pins.delete(name);
    if (text) this.pins.set(name, { text, ...place });
    return isNew;
  }
}
