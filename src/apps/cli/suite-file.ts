import { existsSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { withoutSecrets } from "../../adapters/stores/location.ts";
import { definitionOf } from "../../core/call/definition.ts";
import type { Case } from "../../features/evals/cases/case.ts";
import { FIELDS } from "../../features/evals/cases/fields.ts";
import { readCases } from "../../features/evals/cases/file.ts";
import { pastRuns } from "../../features/evals/cases/past.ts";
import { suite as checked, type Suite } from "../../features/evals/suite.ts";
import { BENCHMARKS, benchmark } from "../../features/evals/suites/index.ts";
import { type Model, model } from "../../index.ts";
import { defaultAgentFile, loadExport } from "./agent-file.ts";
import { count, type Flags, priceOf, usage } from "./flags.ts";
import { type Launch, withAgents } from "./launch.ts";
import { oneLine, paint, say } from "./terminal.ts";

/** A suite as the command line has it. `launch` finds its agent again, if that is an agent file's. */
export interface LoadedSuite {
  suite: Suite;
  model: Model | undefined;
  launch: Launch | undefined;
}

const CASES = /\.(csv|tsv|jsonl?|ndjson|ya?ml)$/i;

/** Loads a suite file, a benchmark, a file of cases or the past runs, and lays the flags over it. */
export async function withSuite<T>(target: string, flags: Flags, use: (loaded: LoadedSuite) => Promise<T>): Promise<T> {
  const isBenchmark = BENCHMARKS.includes(target);
  if (isBenchmark !== (flags.data !== undefined))
    throw usage(
      isBenchmark
        ? `Name the folder that has the data, as in: stepwell eval ${target} --data DIR`
        : `--data can only be used with one of ${BENCHMARKS.join(", ")}.`,
    );
  const given = Object.entries({
    trials: flags.trials && count(flags.trials, "--trials"),
    concurrency: flags.concurrency && count(flags.concurrency, "--concurrency"),
    readOnly: flags.readOnly,
    judgeModel:
      flags.judgeModel && model(flags.judgeModel, /^local|\//.test(flags.judgeModel) ? {} : { baseUrl: flags.baseUrl }),
  }).filter(([, value]) => value !== undefined);
  const overlaid = (suite: Suite) => checked({ ...suite, ...Object.fromEntries(given) });

  const isBare = target === "runs" || CASES.test(target);
  const own = isBare
    ? undefined
    : isBenchmark
      ? await benchmark(target as "bfcl", { data: String(flags.data) })
      : await readSuite(target);
  if (own && flags.agent === undefined) {
    const name = flags.model ?? (flags.baseUrl && "default");
    if (flags.price && !name) throw usage("--price can only be used with --model or --base-url.");
    const override = name ? model(name, { baseUrl: flags.baseUrl, price: priceOf(flags.price) }) : undefined;
    return use({ suite: overlaid(own), model: override, launch: undefined });
  }
  return withAgents(
    flags.agent ?? defaultAgentFile("--agent"),
    { ...flags, isOffline: true },
    async ({ agent, model, launch, store }) => {
      const cases = target === "runs" ? await pastRuns({ store, agent: agent.name, tenantId: flags.tenant }) : target;
      if (cases.length === 0) throw usage(`${withoutSecrets(flags.store)} has no finished run of ${agent.name}.`);
      if (CASES.test(target)) warnOfUnusedFields(await readCases(target));
      return use({ suite: overlaid({ cases, ...own, agent }), model, launch });
    },
  );
}

async function readSuite(file: string): Promise<Suite> {
  if (!/\.[cm]?[jt]s$/i.test(file))
    throw usage(
      `"${file}" is not a suite. Give a .ts or .js suite, a .csv, .jsonl or .yaml file of cases, "runs", or one of ${BENCHMARKS.join(", ")}.`,
    );
  if (!existsSync(file)) throw usage(`There is no file ${file}.`);
  const suite = (await loadExport(file)) as Suite | undefined;
  if (definitionOf(suite) || !suite?.agent)
    throw usage(
      `The default export of ${file} must be suite({ agent, cases }). For an agent file: stepwell eval cases.csv --agent ${file}`,
    );
  const beside = typeof suite.cases === "string" ? resolve(dirname(file), suite.cases) : undefined;
  return beside && existsSync(beside) ? { ...suite, cases: beside } : suite;
}

/** A file alone has no scorers of its own to read other columns. */
function warnOfUnusedFields(cases: Case[]): void {
  const unused = new Set(cases.flatMap(Object.keys).filter((field) => !Object.hasOwn(FIELDS, field)));
  if (unused.size > 0) say(paint("yellow", `! These fields are not used: ${oneLine([...unused].join(", "), 300)}`));
}
