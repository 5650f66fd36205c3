import { type AgentOptions, agent, type Runnable } from "../../index.ts";
import { invalidOption } from "../../util/errors.ts";
import type { OutputOf, WithOutputSchema } from "./pattern.ts";
import { defaultPrompts } from "./prompts.ts";

/** An agent's options, and who it is. */
export interface RoleOptions extends AgentOptions {
  /** Such as "Tax adviser". */
  role: string;
  /** What the agent works towards. Its team reads this too, to know what to ask the agent for. */
  goal: string;
}

/** Defines an agent by its role and its goal. */
export function role<const Out extends object | undefined = undefined>({
  role,
  goal,
  middleware = [],
  ...options
}: WithOutputSchema<RoleOptions, Out>): Runnable<unknown, OutputOf<Out>> {
  if (![role, goal].every((text) => typeof text === "string" && text.trim()))
    throw invalidOption("A role() needs a role and a goal, both as text.");
  return agent({
    name: role,
    description: `${role}. ${goal}`,
    ...options,
    middleware: [{ name: "role", instructions: defaultPrompts.role(role, goal) }, ...middleware],
  }) as Runnable;
}
