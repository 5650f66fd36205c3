import type { StandIn } from "../engine/stand-in.ts";
import type { Bill } from "../model/client.ts";
import type { Reply } from "../model/messages.ts";
import type { Model } from "../model/model.ts";
import type { ModelRequest } from "../model/request.ts";
import type { Agent } from "./activation.ts";
import type { Frame } from "./frame.ts";

/** A stand-in that knows of agents too. */
export interface Rehearsal extends StandIn {
  /** Hears of each stretch of the run, before any of its code does. */
  begin?(frame: Pick<Frame, "scope" | "books">): void;
  /** What the agent in a scope has in place of its own. */
  recast?(scope: string | undefined, agent: Agent): { model?: Model; instructions?: string };
  /** Takes a request in the provider's place, after all middleware. `open` reserves its cost. */
  send?(path: string, request: ModelRequest, open: () => Promise<Bill>): Promise<Reply>;
}
