import { readFileSync } from "node:fs";
import { configOf } from "../../core/agent/agent.ts";
import { agentOf } from "../../core/agent/define.ts";
import { type Definition, familyOf, requireDefinition } from "../../core/call/definition.ts";
import type { Runnable } from "../../index.ts";
import { hash } from "../../util/hash.ts";
import { canonical } from "../../util/json.ts";
import type { Launch } from "./launch.ts";

/** A hash that changes with the agent's file, its model, and the instructions, settings and tools that it imports. */
export function versionOf(agent: Runnable, { file, model, baseUrl }: Launch): string {
  const source = file && readFileSync(file, "utf8");
  return hash(canonical([source, model, baseUrl, familyOf(requireDefinition(agent)).map(partsOf)]), 16);
}

function partsOf(definition: Definition): unknown {
  const { name, body, model } = definition;
  const { tools } = definition.contents();
  const agent = agentOf(definition);
  const code = tools.names.map((name) =>
    [name, tools.get(name)?.tool.description, tools.get(name)?.tool.execute].map(String),
  );
  return [
    name,
    String(body),
    code,
    agent?.instructions.map(String),
    model?.name,
    agent && model && configOf(agent, model),
  ];
}
