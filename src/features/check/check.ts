import { agentOf, type Definition, familyOf, listingOf } from "../../extend.ts";
import type { Model, Store } from "../../index.ts";
import { messageOf } from "../../util/errors.ts";
import { offline } from "../replay/offline.ts";
import { type Change, changesOf } from "./changes.ts";
import type { Finding } from "./finding.ts";
import { type Forecast, forecast } from "./forecast.ts";
import { lintModel, lintStop, lintTools } from "./lint.ts";
import { checkOnceKeys } from "./once-keys.ts";
import { type History, historyOf, profileOf } from "./profile.ts";
import { checkSchedules } from "./schedules.ts";
import { checkOpenRuns, type Deploy } from "./stranded.ts";

/** What was found of one agent or workflow. */
export interface Checked {
  name: string;
  model?: string;
  /** The run that it was compared with. */
  since?: string;
  changes: Change[];
  findings: Finding[];
  forecast?: Forecast;
}

/** Looks at code before it is deployed on a store. It calls no model and no tool, and writes nothing. */
export async function check(store: Store, deploy: Deploy & { roots: readonly Definition[] }) {
  const agents = new Map<Definition, Checked>();
  for (const root of deploy.roots) {
    const past = await historyOf(store, root);
    const family = familyOf(root);
    const placed = placedIn(root);
    for (const member of family.filter((each) => !agents.has(each))) {
      // Two of one name cannot be told apart in a journal.
      const isUnique = member === root || family.filter(({ name }) => name === member.name).length === 1;
      agents.set(
        member,
        await checkOne(placed.get(member) ?? member, deploy.model, isUnique ? past.get(member.name) : undefined),
      );
    }
  }
  agents
    .get(deploy.roots[0] as Definition)
    ?.findings.push(...(await checkOnceKeys(store, deploy)), ...(await checkSchedules(store, deploy)));
  const reported = [...agents].filter(([{ kind }, { findings }]) => kind === "agent" || findings.length > 0);
  return { agents: reported.map(([, checked]) => checked), openRuns: await checkOpenRuns(store, deploy) };
}

/** Each member of a family as it runs there, inside the middleware of the workflows and supervisors around it. */
function placedIn(root: Definition): Map<Definition, Definition> {
  const ancestors = new Map<Definition, Definition[]>([[root, []]]);
  for (const [member, above] of ancestors)
    for (const child of member.contents().children) if (!ancestors.has(child)) ancestors.set(child, [...above, member]);
  const place = (member: Definition, above: Definition[]): Definition => ({
    ...member,
    execute: (input, frame) =>
      member.execute(input, {
        ...frame,
        inherited: above.reduce((outer, each) => each.inheritedBelow(outer), frame.inherited),
      }),
  });
  return new Map([...ancestors].map(([member, above]) => [member, place(member, above)]));
}

async function checkOne(
  definition: Definition,
  override: Model | undefined,
  past: History | undefined,
): Promise<Checked> {
  const { name } = definition;
  const agent = agentOf(definition);
  const findings = lintTools(definition.contents().tools, agent !== undefined);
  if (!agent) return { name, changes: [], findings };
  const model = override ?? agent.model();
  findings.push(...lintModel(override ?? definition.model));
  try {
    const { profile, context } = await profileOf(definition, override, past?.header);
    const { tariff } = await listingOf(await offline(model).load(), model.settings);
    return {
      name,
      model: model.name,
      since: past?.runId,
      changes: past ? await changesOf(past.profile, profile) : [],
      findings: [...findings, ...lintStop(agent, profile.instructions ?? "")],
      forecast: forecast(context, past?.turns ?? [], agent.caps.turns ?? Infinity, tariff),
    };
  } catch (error) {
    const message = `The agent's first request cannot be built, because the check has no deps. ${messageOf(error)}`;
    return {
      name,
      model: model.name,
      changes: [],
      findings: [...findings, { level: "warning", code: "unchecked", message }],
    };
  }
}
