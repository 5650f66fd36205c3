import { type Definition, familyOf, requireDefinition } from "../agent/frame.ts";
import { invalidOption } from "../journal/errors.ts";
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
  if (agent === suite.agent && !item.recording) await checkPatterns(base, item);
  if (instructions === undefined && without === undefined) return { base, definition: base };
  if (!base.vary)
    throw invalidOption(
      `"${base.name}" is a workflow. To vary its instructions or tools, give the variant another agent.`,
    );
  return { base, definition: base.vary({ instructions, without }) };
}

/** A forbidden call with a misspelt name or argument would never be made, and the case would always pass. */
async function checkPatterns(
  definition: Definition,
  { id, calls = [], forbidden = [], faults = [] }: Checked,
): Promise<void> {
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
  for (const { toolName, input = {} } of [...calls, ...forbidden]) {
    const { properties } = Object(
      await tools
        .map((set) => set.get(toolName))
        .find(Boolean)
        ?.validator.json(),
    );
    const fault =
      properties &&
      Object.entries(input)
        .map(([key, value]) => misfit(properties, key, value))
        .find(Boolean);
    if (fault) throw invalidOption(`In case ${id}, ${toolName} ${fault}`, input);
  }
  const delegated = faults.find(({ toolName }) => tools.some((set) => set.get(toolName)?.child));
  if (delegated)
    throw invalidOption(`Case ${id} has a fault in "${delegated.toolName}", which is an agent. Name one of its tools.`);
}

function misfit(
  properties: Record<string, { type?: string | string[] }>,
  key: string,
  value: unknown,
): string | undefined {
  if (!Object.hasOwn(properties, key)) return `has no argument "${key}".${didYouMean(key, Object.keys(properties))}`;
  const types = [properties[key]?.type ?? []].flat().map((type) => type.replace("integer", "number"));
  const given = Array.isArray(value) ? "array" : typeof value;
  return value === null || types.length === 0 || types.includes(given)
    ? undefined
    : `takes a ${types.join(" or ")} as "${key}", and not ${JSON.stringify(value)}.`;
}
