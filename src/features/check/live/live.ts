import { isDeepStrictEqual } from "node:util";
import { type Agent, agentOf, type Definition, familyOf, listingOf, NO_USAGE } from "../../../extend.ts";
import type { Model, Usage } from "../../../index.ts";
import { toFailure } from "../../../util/errors.ts";
import { checkCache, checkCall, checkParallel, checkReply, checkStream, checkUsage } from "./model-checks.ts";
import { type Outcome, skipped, unconfirmed, type Verdict } from "./outcome.ts";
import { type Cap, Prober, problemOf } from "./prober.ts";
import { checkOutput, checkProviderTools, checkTools, functionToolsOf, type ToolFindings } from "./schema-checks.ts";

/** What was found of one model. */
export interface ModelReport {
  model: string;
  /** The agents that use it. */
  agents: string[];
  /** Which cap held it: dollars if its price is known, and otherwise tokens. */
  cappedBy?: keyof Cap;
  checks: Outcome[];
  /** How many requests got a reply. */
  requests: number;
  usage: Usage;
}

/** How a live check is run. */
export interface LiveOptions {
  /** Replaces the model of every agent. */
  model: Model | undefined;
  cap: Cap;
  /** Is called before a model's first request. */
  onModel?(model: Model, agents: string[]): void | Promise<void>;
  /** Is given each outcome as soon as it is known. */
  onOutcome?(outcome: Outcome): void;
}

/** A model with its settings, the agents whose turns it takes, and the names of all that use it. */
interface Subject {
  model: Model;
  agents: Agent[];
  names: Set<string>;
}

type Report = (code: string, verdict: Verdict) => void;

/** Tries the models of some agents and their sub-agents, under one cap. It runs none of their code, and opens no store. */
export async function checkLive(roots: readonly Definition[], options: LiveOptions): Promise<ModelReport[]> {
  const left = { ...options.cap };
  const reports: ModelReport[] = [];
  for (const subject of await subjectsOf(roots, options.model)) {
    const heading = { model: subject.model.name, agents: [...subject.names] };
    const checks: Outcome[] = [];
    await options.onModel?.(subject.model, heading.agents);
    const spent = await checkModel(subject, left, (code, verdict) => {
      checks.push({ code, ...verdict });
      options.onOutcome?.({ code, ...verdict });
    });
    reports.push({ ...heading, checks, ...spent });
  }
  return reports;
}

/** The distinct models of some agents. */
async function subjectsOf(roots: readonly Definition[], override: Model | undefined): Promise<Subject[]> {
  const subjects: (Subject & { identity: unknown })[] = [];
  async function subjectFor(model: Model, { name }: Agent): Promise<Subject> {
    const identity = await identityOf(model);
    const known = subjects.find(
      (each) => each.identity === identity && isDeepStrictEqual(each.model.settings, model.settings),
    );
    const subject = known ?? { identity, model, agents: [], names: new Set<string>() };
    if (!known) subjects.push(subject);
    subject.names.add(name);
    return subject;
  }
  for (const definition of new Set(roots.flatMap(familyOf))) {
    const agent = agentOf(definition);
    if (!agent) continue;
    (await subjectFor(override ?? agent.model(), agent)).agents.push(agent);
    if (!override && agent.context.summaryModel) await subjectFor(agent.context.summaryModel, agent);
  }
  return subjects;
}

/** Two provider objects of one name may have two servers. Only a model that is given by name makes a new one at each load. */
async function identityOf(model: Model): Promise<unknown> {
  const [first, second] = await Promise.all([model.load(), model.load()]).catch(() => []);
  return first && first === second ? first : model.name;
}

async function checkModel(
  { model, agents }: Subject,
  left: Cap,
  report: Report,
): Promise<Pick<ModelReport, "cappedBy" | "requests" | "usage">> {
  const skipRest = () => report("rest", skipped("Nothing else was tried, since a plain request got no reply."));
  let listing: Awaited<ReturnType<typeof listingOf>>;
  try {
    listing = await listingOf(await model.load(), model.settings);
  } catch (error) {
    report("reply", problemOf(toFailure(error)).verdict);
    skipRest();
    return { requests: 0, usage: NO_USAGE };
  }
  const cappedBy = listing.tariff ? "usd" : "tokens";
  const prober = new Prober(model, left, cappedBy);
  const reply = await checkReply(prober);
  report("reply", reply);
  if (reply.level === "error") skipRest();
  else {
    // A model that only writes summaries needs no more than that.
    if (agents.length > 0) {
      await checkFeatures(prober, agents, report);
      report(
        "cache",
        model.settings.cache === false
          ? skipped("The model has cache: false.")
          : await checkCache(prober, listing.window),
      );
    }
    report("usage", checkUsage(prober));
  }
  for (const warning of prober.warnings) report("settings", unconfirmed(warning));
  return { cappedBy, requests: prober.requests, usage: prober.usage };
}

/** The checks that matter most come first, in case the cap is reached. */
async function checkFeatures(prober: Prober, agents: Agent[], report: Report): Promise<void> {
  const usesTools = agents.some((agent) => functionToolsOf(agent).length > 0);
  const forTools = (verdict: Verdict) => (usesTools ? verdict : unneeded(verdict));
  const { call, result, isToolRefused } = await checkCall(prober);
  report("call", forTools(call));
  report("result", forTools(result));
  report("stream", await checkStream(prober));

  for (const agent of agents) {
    const hasTools = functionToolsOf(agent).length > 0;
    const { verdicts, accepted }: ToolFindings = !hasTools
      ? { verdicts: [skipped("The agent has no tool with a schema.")] }
      : isToolRefused
        ? { verdicts: [skipped("The provider refuses even the test tool.")] }
        : await checkTools(prober, agent);
    for (const verdict of [...verdicts, ...checkProviderTools(agent)])
      report("tools", { ...verdict, agent: agent.name });
    if (agent.output) report("output", { ...(await checkOutput(prober, agent, accepted)), agent: agent.name });
  }
  if (!agents.some(({ output }) => output)) report("output", unneeded(await checkOutput(prober, undefined)));

  report(
    "parallel",
    call.status === "passed"
      ? forTools(await checkParallel(prober))
      : skipped("The model did not make a single tool call, so parallel calls were not tested."),
  );
}

/** What no agent of the model uses cannot fail the check. */
const unneeded = (verdict: Verdict): Verdict =>
  verdict.status === "failed"
    ? { ...verdict, level: "warning", message: `${verdict.message} No agent here needs this.` }
    : verdict;
