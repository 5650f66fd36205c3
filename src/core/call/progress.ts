import { checkOptions } from "../../util/options.ts";
import { clip } from "../../util/text.ts";
import type { Place } from "../journal/events.ts";
import type { Progress } from "../tool/tool.ts";
import type { Frame } from "./definition.ts";

/** The characters of a message that are passed on. */
const MAX_MESSAGE = 500;

/** Tells a run's readers how far a call or a workflow has come. A count that is no finite number is left out, since it must not fail the work. */
export function emitProgress({ emit, call }: Pick<Frame, "emit" | "call">, place: Place, progress: Progress): void {
  checkOptions(progress, ["message", "done", "total"], "progress()");
  const { message, done, total } = progress;
  emit({
    type: "tool-progress",
    ...call,
    ...place,
    ...(message !== undefined && { message: clip(String(message), MAX_MESSAGE) }),
    ...(Number.isFinite(done) && { done }),
    ...(Number.isFinite(total) && { total }),
  });
}
