import { invalidOption } from "../agent/checks.ts";
import { type Definition, familyOf, requireDefinition } from "../agent/frame.ts";
import { didYouMean } from "../tool/suggest.ts";
import type { Checked } from "./cases/case.ts";
import type { Suite, Variant } from "./suite.ts";

/** The agent of one case, as it is and as a variant has it. */
export async function castFor(
  suite: Suite,
  { agent = suite.agent, instructions, without }: Variant,
  item: Checked,
): Promise<{ base: Definition; definition: Definition }> {
  const base = requireDefinition(typeof agent === "function" ? await agent(item) : agent);
  if (agent === suite.agent) checkToolNames(base, item);
  if (instructions === undefined && without === undefined) return { base, definition: base };
  if (!base.vary)
    throw invalidOption(
      `"${base.name}" is a workflow. To vary its instructions or tools, give the variant another agent.`,
    );
  return { base, definition: base.vary({ instructions, without }) };
}

/** A forbidden tool whose name is misspelt would never be called, and the case would always pass. */
function checkToolNames(definition: Definition, { id, calls = [], forbidden = [], faults = [] }: Checked): void {
  const family = familyOf(definition);
  const tools = family.map((member) => member.contents().tools);
  const names = tools.flatMap(({ names }) => names);
  // A workflow may run agents that nobody knows of, so there only a near miss is refused.
  const isWhole = family.every(({ kind }) => kind === "agent");
  for (const { toolName } of [...calls, ...forbidden, ...faults]) {
    const hint = didYouMean(toolName, names);
    if (!names.includes(toolName) && (isWhole || hint))
      throw invalidOption(`Case ${id} names "${toolName}", which is no tool of ${definition.name}.${hint}`, toolName);
  }
  const delegated = faults.find(({ toolName }) => tools.some((set) => set.get(toolName)?.child));
  if (delegated)
    throw invalidOption(`Case ${id} has a fault in "${delegated.toolName}", which is an agent. Name one of its tools.`);
}
