import type { ToolDefinition } from "../model/request.ts";
import type { Activation } from "./activation.ts";
import { ownDefinition, USE_TOOL, WRITE_NOTE } from "./own-tools.ts";
import { isUnrestricted } from "./policy.ts";

/** An agent's tools, as one run has them. */
export interface Offer {
  /** Sent with every request. */
  listed: ToolDefinition[];
  /** Found by searching. */
  hidden: ToolDefinition[];
  takesTools: boolean;
  /** Whether the tools that read what is stored are there from the start, so that needing them is no boundary. */
  hasReaders: boolean;
}

/** Sorts an agent's tools, and adds those of the loop that it is to have. */
export async function offerFor(self: Activation): Promise<Offer> {
  const { agent, frame } = self;
  const { tools, catalogue, context } = agent;
  const all = (await tools.definitions(frame.run.deps)).filter(
    ({ type, name }) =>
      !tools.get(name)?.tool.hidden &&
      (type === "function" || tools.get(name)?.tool.execute || isUnrestricted(frame.policies, name)),
  );
  const isListed = ({ type, name }: ToolDefinition) =>
    !catalogue || type === "provider" || tools.get(name)?.tool.upfront;
  // A model that has no tools of ours may not take any, and a small one is slowed and distracted by each.
  const takesTools = all.some(({ type }) => type === "function");
  const isEquipped = takesTools && !(await self.client(self.model)).rules.inProcess;
  const notes = context.notes ?? (isEquipped && context.budget !== Infinity);
  const own = [catalogue && "find_tools", catalogue && USE_TOOL, notes && WRITE_NOTE, context.todos && "set_todos"];
  return {
    listed: [...all.filter(isListed), ...own.flatMap((name) => (name ? ownDefinition(name) : []))],
    hidden: all.filter((tool) => !isListed(tool)),
    takesTools,
    hasReaders: isEquipped || notes,
  };
}
