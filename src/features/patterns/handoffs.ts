import { describeIncomplete } from "../../extend.ts";
import { type Middleware, type Runnable, tool } from "../../index.ts";
import { invalidOption } from "../../util/errors.ts";
import { didYouMean } from "../../util/suggest.ts";
import { checkCounts } from "./pattern.ts";
import type { MemberMessage } from "./prompts.ts";
import { HANDOFF, isHandoff, type TeamOptions, team } from "./team.ts";

/** The options of a team with handoffs. The first member begins. */
export interface HandoffOptions extends TeamOptions {
  /** To whom each member can hand over. A member that is not listed can hand over to any other. */
  routes?: Record<string, readonly string[]>;
  /** The maximum number of handoffs in a run. Default 5. */
  hops?: number;
}

const PREFIX = "transfer_to_";
const NOTE = {
  type: "object",
  properties: { note: { type: "string", description: "What the user needs, and what has been found or done." } },
  required: ["note"],
};

/** Members pass a request on, with a note, until one of them answers it. */
export function handoffs(options: HandoffOptions): Runnable {
  const { prompts, define } = team("handoffs", options, ["routes", "hops"]);
  const { members, hops = 5 } = options;
  const [names, routes] = [Object.keys(members), new Map(Object.entries(options.routes ?? {}))];
  const unknown = [...routes].flat(2).find((name) => !names.includes(name));
  if (unknown !== undefined)
    throw invalidOption(
      `The routes name "${unknown}", which is not a member.${didYouMean(String(unknown), names)}`,
      unknown,
    );

  const transfer = (to: string) =>
    tool({
      description: prompts.transferTool(to, members[to]?.description),
      inputSchema: NOTE,
      effect: "read",
      upfront: true,
      execute: () => "Handed over.",
    });
  function transfers(from: string, mayBeIncomplete = false): Middleware {
    const targets = (routes.get(from) ?? names).filter((to) => to !== from);
    const tools = Object.fromEntries(targets.map((to) => [PREFIX + to, transfer(to)]));
    return {
      name: "handoffs",
      tools,
      afterTurn({ toolCalls }, { stopReason }) {
        const call = toolCalls.find(({ toolName, error }) => !error && Object.hasOwn(tools, toolName));
        if (!call) return undefined;
        const to = call.toolName.slice(PREFIX.length);
        if (stopReason && !mayBeIncomplete) {
          const text = `${describeIncomplete(`The work of "${from}"`, stopReason)} It was not handed over to "${to}".`;
          return { stop: { reason: stopReason, text } };
        }
        const { note } = call.input as { note: string };
        return { stop: { reason: `${HANDOFF}${to}${stopReason ? `:${stopReason}` : ""}`, text: note } };
      },
    };
  }

  return define([], checkCounts("handoffs", { hops }), async (task, { names, hops, allowed, ask }) => {
    let undone: string | undefined;
    const notes: MemberMessage[] = [];
    for (let name = names[0] as string; ; ) {
      // With no hop left, a member has to answer.
      const isOutOfHops = notes.length === hops && routes.get(name)?.length !== 0;
      const options = {
        middleware: isOutOfHops ? [] : [transfers(name, allowed?.includes(name))],
        allowIncomplete: true,
      };
      // A note is for the next member alone, so if that member fails there is no answer, and the run fails.
      const result = await ask(name, `${notes.length + 1}.${name}`, prompts.handedOver(task, notes), options);
      if (!isHandoff(result)) {
        if (result.outcome === "incomplete") return result;
        return { ...result, stopReason: undone ?? (isOutOfHops ? "hops" : result.stopReason) };
      }
      notes.push({ from: name, text: result.text });
      const [, next, reason] = String(result.stopReason).split(":");
      [name, undone] = [next as string, undone ?? reason];
    }
  });
}
