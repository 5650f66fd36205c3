import { allRuns, childOf, familyOf, type RunHeader, RunView, toolNameOf } from "../../extend.ts";
import type { Store } from "../../index.ts";
import type { Finding } from "./finding.ts";
import type { Deploy } from "./stranded.ts";

/** How many of the store's latest runs are searched for `once` keys. */
const RECENT = 500;

/** Finds the tools and workflows that hold `once` keys under a name which today's code has dropped. */
export async function checkOnceKeys(store: Store, { definitions, isOurs }: Deploy): Promise<Finding[]> {
  const family = definitions.flatMap(familyOf);
  const tools = family.flatMap((member) => {
    const { tools } = member.contents();
    return tools.names.flatMap((name) =>
      tools.get(name)?.tool.once ? [name, ...(tools.get(name)?.tool.aliases ?? [])] : [],
    );
  });
  const known = { tool: new Set(tools), workflow: new Set(family.flatMap(({ name, aliases }) => [name, ...aliases])) };
  const lost = new Map<string, Finding>();
  for await (const { kind, name } of keyOwners(store, (header) => known.workflow.has(header.agent) || isOurs(header))) {
    if (known[kind].has(name)) continue;
    const message = `The ${kind} "${name}" holds once keys, and no ${kind === "tool" ? "tool with once" : kind} has that name now. If it was renamed, add the old name to aliases. Otherwise its work may be repeated.`;
    lost.set(message, { level: "warning", code: "once_lost", message });
  }
  return [...lost.values()];
}

/** For each key that a recent run has claimed, the tool or the workflow under whose name it is held. */
async function* keyOwners(
  store: Store,
  isWanted: (header: RunHeader) => boolean,
): AsyncGenerator<{ kind: "tool" | "workflow"; name: string }> {
  let count = 0;
  for await (const { id } of allRuns(store, { newestFirst: true })) {
    if (count++ === RECENT) return;
    const { header, records } = new RunView({ id, events: await store.read(id) });
    if (!header || !isWanted(header)) continue;
    const workflows = new Map<string | undefined, string | undefined>([[undefined, header.agent]]);
    for (const record of records) {
      if (record.type !== "started") continue;
      const workflow = workflows.get(record.scope);
      if (!record.effect) workflows.set(record.path, childOf(record)?.name ?? workflow);
      const tool = toolNameOf(record);
      if (record.claim)
        yield tool === undefined ? { kind: "workflow", name: workflow ?? header.agent } : { kind: "tool", name: tool };
    }
  }
}
