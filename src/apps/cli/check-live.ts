import { requireDefinition } from "../../core/call/definition.ts";
import { NO_USAGE } from "../../core/journal/usage.ts";
import { checkLive, type ModelReport } from "../../features/check/live/live.ts";
import type { Outcome } from "../../features/check/live/outcome.ts";
import type { Cap } from "../../features/check/live/prober.ts";
import type { Model, Usage } from "../../index.ts";
import { counted } from "../../util/format.ts";
import { count, type Flags, usage } from "./flags.ts";
import type { Loaded } from "./launch.ts";
import { offerEngine } from "./pull.ts";
import { describeUsage, oneLine, paint, print, type Style } from "./terminal.ts";

const { stdout } = process;

/** What `--live` adds to the result of `stepwell check`. */
interface LiveReport {
  cap: Cap;
  models: ModelReport[];
  usage: Usage;
}

/** The cap of `--live`, or nothing without that flag. */
export function capOf({ live, maxUsd, maxTokens }: Flags): Cap | undefined {
  if (!live && (maxUsd ?? maxTokens) !== undefined)
    throw usage("--max-usd and --max-tokens can only be used with --live.");
  if (!live) return undefined;
  const usd = Number((maxUsd ?? "0.50").replace(/^\$/, ""));
  if (!(usd > 0 && Number.isFinite(usd)))
    throw usage(`--max-usd must be a dollar amount above 0, such as 0.25, not "${maxUsd}".`);
  return { usd, tokens: count(maxTokens ?? "100000", "--max-tokens") };
}

/** Runs the live check. If it `isShown`, each outcome is printed when it is known, since a model can take minutes. */
export async function tryModels(loaded: Loaded, cap: Cap, isShown: boolean): Promise<LiveReport> {
  async function onModel(model: Model, agents: string[]): Promise<void> {
    if (isShown)
      print(`\n${paint("bold", "Live", stdout)} · ${oneLine(model.name, 100)} · ${oneLine(agents.join(", "), 200)}`);
    if (/^local(\/|$)/.test(model.name) && !model.settings.baseUrl) await offerEngine(model.name);
  }
  const roots = loaded.agents.map(requireDefinition);
  const models = await checkLive(roots, {
    model: loaded.model,
    cap,
    onModel,
    onOutcome: isShown ? printOutcome : undefined,
  });
  if (models.length === 0)
    throw usage("--live found no agent to test. For a workflow, list the agents that it runs in its uses option.");
  if (isShown) printCosts(models, cap);
  return { cap, models, usage: models.reduce((total, each) => sum(total, each.usage), NO_USAGE) };
}

function sum(a: Usage, b: Usage): Usage {
  const total = { ...a };
  for (const key of Object.keys(a) as (keyof Usage)[]) total[key] = (a[key] ?? 0) + (b[key] ?? 0);
  return { ...total, usd: a.usd === null || b.usd === null ? null : total.usd };
}

function printOutcome({ code, status, level, agent, message }: Outcome): void {
  const mark = { passed: "✓", failed: "✗", unconfirmed: "?", skipped: "-" }[status];
  const styles: Record<Outcome["level"], Style> = { error: "red", warning: "yellow", note: "dim" };
  const label = paint(status === "passed" ? "green" : styles[level], `${mark} ${code.padEnd(8)}`, stdout);
  const about = `${agent === undefined ? "" : `${agent}: `}${status === "skipped" ? "Skipped. " : ""}`;
  print(`  ${label}  ${oneLine(about + message, 1200)}`);
}

function printCosts(models: ModelReport[], cap: Cap): void {
  const caps = {
    usd: ` (cap $${cap.usd.toLocaleString("en-US", { minimumFractionDigits: 2, maximumFractionDigits: 8 })})`,
    tokens: ` (no known price, so the cap is ${counted(cap.tokens, "token")})`,
  };
  print(`\n${paint("bold", "Spent", stdout)}`);
  for (const { model, requests, usage, cappedBy } of models)
    print(
      `  ${oneLine(model, 100)}: ${counted(requests, "request")}, ${describeUsage(usage)}${cappedBy ? caps[cappedBy] : ""}`,
    );
}
