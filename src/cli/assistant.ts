import { agent, type Runnable } from "../index.ts";
import { calculator, workspace } from "../toolkits/index.ts";

const INSTRUCTIONS = `You are an assistant that works in the user's current folder.
To answer a question about a file, read it first. If you do not know which file, list or search the files.
Use the calculator for arithmetic. Change a file only when asked to. Answer briefly, from what the tools returned.`;

/** The agent that runs when no file is given. Its writes wait for approval unless they are allowed. */
export const assistant = ({ allowWrites }: { allowWrites?: boolean }): Runnable =>
  agent({
    name: "assistant",
    instructions: INSTRUCTIONS,
    tools: { ...workspace({ needsApproval: !allowWrites }), calculate: calculator },
  });
