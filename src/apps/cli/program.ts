import { Command, CommanderError } from "commander";
import { DEFAULT_FILE } from "../../adapters/stores/location.ts";
import { checkTenantId } from "../../core/journal/tenants.ts";
import { messageOf, StepwellError } from "../../util/errors.ts";
import { VERSION } from "../../util/files/package.ts";
import { chat } from "./chat.ts";
import { DEFAULT_STORE, EXIT, type Flags, setDefaultStore } from "./flags.ts";
import { init } from "./init.ts";
import { inbox, runs, show } from "./inspect.ts";
import { serveMcp } from "./mcp.ts";
import { pull } from "./pull.ts";
import { answer, approve, deny } from "./requests.ts";
import { cancel, resume, run } from "./run.ts";
import { oneLine, paint, say } from "./terminal.ts";
import { handBack, post, rewind, takeOver } from "./threads.ts";

/** The error codes that mean wrong usage, as opposed to a failure. */
const USAGE_ERRORS =
  /^(usage|model_invalid|invalid_(input|option|decision)|(run|request|turn|schedule|thread)_not_found|agent_file_missing)$/;

const collect = (value: string, earlier: string[] = []) => [...earlier, value];

const OPTIONS = {
  store: ["--store <path|url>", `a SQLite file or a postgres:// URL (default: STEPWELL_STORE, or ${DEFAULT_FILE})`],
  model: ["--model <name>", "local, openai/<id>, anthropic/<id>, google/<id> or ollama/<id>; overrides the agent's"],
  baseUrl: ["--base-url <url>", "an OpenAI-compatible server; its key is read from STEPWELL_API_KEY"],
  price: ["--price <in/out>", "dollars for a million tokens of that model, such as 3/15"],
  thread: ["--thread <id>", "the conversation"],
  user: ["--user <id>", "whose run, or whose memory"],
  tenant: ["--tenant <id>", "the customer whose data it is"],
  since: ["--since <time>", "only from then on: a date, a time with an offset, or an age such as 30d"],
  format: ["--format <name>", "csv (the default) or jsonl"],
  all: ["--all", "forget all of that user"],
  name: ["--name <name>", "which agent, of a file that exports several (default: the first)"],
  agent: ["--agent <file>", "the agent file, in place of the one that the run recorded"],
  allowWrites: ["--allow-writes", "let the built-in file tools write without asking"],
  json: ["--json", "print JSON"],
  by: ["--by <name>", "who decides (default: your user name)"],
  role: ["--role <role>", "the role in which you decide, for a request that needs one"],
  revision: ["--revision <n>", "of a request that has been edited: the one that you have read"],
  operator: ["--by <name>", "the operator (default: your user name)"],
  note: ["--note <text>", "a private remark for the journal; the model and the user are not told"],
  reason: ["--reason <text>", "why; the model is told"],
  input: ["--input <json>", "the arguments to run the call with, in place of the model's"],
  key: ["--key <id>", "a second signal with the same name and key is dropped"],
  keepFor: ["--keep-for <time>", "how long to keep it if no run waits for it (default: 7d)"],
  signalUser: ["--user <id>", "deleting this user deletes it, while it is kept"],
  signalThread: ["--thread <id>", "deleting this thread deletes it, while it is kept"],
  limit: ["--limit <n>", "how many to list", "20"],
  prompt: ["--prompt <turn>", "print the exact request of a turn, given by number or by path"],
  concurrency: ["--concurrency <n>", "with --each: how many records to work on at once", "10"],
  mcp: ["--mcp <file>", "an mcpServers JSON file, whose servers' tools the agent gets"],
  port: ["--port <n>", "serve over HTTP on this port, and not on stdio"],
  host: ["--host <address>", "the address to serve on (default: 127.0.0.1); any other needs STEPWELL_TOKEN"],
  each: ["--each <file>", "run once for each record of a CSV or JSON Lines file; {column} in the task is filled in"],
  out: ["--out <file>", "with --each: write the results to a .csv or .jsonl file"],
  again: ["--again", "with --each: do every record afresh, also those that are done"],
  retry: ["--retry", "with --each: run the records that failed again"],
  repeatWrites: ["--repeat-writes", "with --each: let a record that failed after a write run again from its start"],
  export: ["--export [file]", "write the run to one file for replay, with secrets taken out"],
  liveModel: ["--model <name>", "a live model to pair with the recorded tool results"],
  turn: ["--turn <turn>", "the first turn to take again, by number or by path (default: 1)"],
  instructions: ["--instructions <text>", "in place of the agent's; or a .md or .txt file"],
  result: ["--result <tool=value>", "what a call gave, in place of the recorded result; can be repeated", collect],
  liveWrites: ["--live-writes", "make writes for real, also those that the run has made"],
  strict: ["--strict", "fail on warnings too"],
  live: ["--live", "also try each model with the agents' schemas, for a few cents; no tool is run"],
  maxUsd: ["--max-usd <dollars>", "with --live: the most to spend (default: 0.50)"],
  maxTokens: ["--max-tokens <n>", "with --live: the most to use of models with no known price (default: 100000)"],
  evalAgent: ["--agent <file>", "the agent to try (default: the suite's, or agent.ts)"],
  data: ["--data <folder>", "where a benchmark's files are"],
  sample: ["--sample <n>", "only this many cases of each group, evenly spaced"],
  trials: ["--trials <n>", "how often to try each case (default: 1)"],
  trialConcurrency: ["--concurrency <n>", "how many trials to run at once (default: 1)"],
  readOnly: ["--read-only", 'run only the tools that are declared "read"'],
  judgeModel: ["--judge-model <name>", "the model that judges and plays users (default: the agent's)"],
  evalAgain: ["--again", "start afresh, and do not go on with an unfinished eval"],
  baseline: ["--baseline <file>", "an earlier JSON report; fail only if a case has regressed"],
  tolerance: ["--tolerance <percent>", "how much of the baseline may be lost, such as 5% (default: none)"],
  report: ["--report <file>", "write a .json, .xml (JUnit) or .html report; can be repeated", collect],
  httpPort: ["--port <n>", "the port to serve on (default: 4800)"],
  origin: ["--origin <url>", "another site whose pages may call the API; can be repeated", collect],
  webhook: ["--webhook <url>", "post new requests and finished runs there, signed with STEPWELL_WEBHOOK_SECRET"],
  temporal: ["--temporal <address>", "have Temporal, at this host:port, decide which worker executes which run"],
  workerConcurrency: ["--concurrency <n>", "how many runs to execute at once (default: 10)"],
  serverConcurrency: ["--concurrency <n>", "how many runs to execute at once (default: 100); 0 leaves them to workers"],
  drain: ["--drain <time>", "how long running runs may continue after SIGTERM (default: 20s)"],
  scheduleId: ["--id <id>", "with add: the schedule's id; one that exists is replaced"],
  cron: ["--cron <expression>", 'with add: when to run, such as "0 8 * * *"'],
  timeZone: ["--time-zone <name>", "the time zone of --cron, such as Europe/Oslo (default: UTC)"],
  at: ["--at <time>", "with add: run once, at a time such as 2030-01-31T08:00:00+01:00"],
  logs: ["--json", "write the log as lines of JSON, to stdout"],
} satisfies Record<string, [flag: string, help: string, (string | typeof collect)?]>;

type Option = keyof typeof OPTIONS;
const START_OPTIONS: Option[] = ["model", "baseUrl", "price", "allowWrites", "mcp", "store"];
const RESUME_OPTIONS: Option[] = ["agent", "model", "baseUrl", "price", "json", "store"];
const EVAL_OPTIONS: Option[] = [
  "evalAgent",
  "tenant",
  "name",
  "data",
  "sample",
  "trials",
  "trialConcurrency",
  "readOnly",
  "judgeModel",
  "evalAgain",
  "model",
  "baseUrl",
  "price",
  "mcp",
  "json",
  "store",
];

type Action = (args: string[], flags: Flags) => Promise<number>;

const COMMANDS: [usage: string, summary: string, options: Option[], action: Action][] = [
  [
    "run [agent] [task]",
    "run an agent file (.ts, .js, .md), or a general assistant on this folder",
    [
      ...START_OPTIONS,
      "thread",
      "tenant",
      "user",
      "name",
      "json",
      "each",
      "out",
      "concurrency",
      "again",
      "retry",
      "repeatWrites",
    ],
    run,
  ],
  ["chat [agent]", "talk with an agent", [...START_OPTIONS, "thread", "tenant", "user", "name"], chat],
  ["runs", "list runs, the newest first", ["tenant", "thread", "limit", "json", "store"], runs],
  ["show <run>", "print a run as a tree", ["prompt", "export", "json", "store"], show],
  ["resume <run>", "continue a paused, killed or failed run", RESUME_OPTIONS, resume],
  ["cancel <run>", "end a run, whichever process has it", ["json", "store"], cancel],
  ["inbox", "list what runs need from a person", ["tenant", "limit", "json", "store"], inbox],
  [
    "audit",
    "print who has decided what, as CSV or JSON Lines",
    ["tenant", "since", "format", "store"],
    async (...given) => (await import("./audit.ts")).audit(...given),
  ],
  [
    "approve <request>",
    "approve a call, or double a limit, and continue the run",
    ["input", "revision", "note", "by", "role", ...RESUME_OPTIONS],
    approve,
  ],
  [
    "deny <request>",
    "refuse a request, and continue the run",
    ["reason", "note", "by", "role", ...RESUME_OPTIONS],
    deny,
  ],
  [
    "answer <request> <answer...>",
    "answer a question, settle a call in doubt (yes or no), or set a new limit",
    ["note", "by", "role", ...RESUME_OPTIONS],
    answer,
  ],
  [
    "signal <name> [payload]",
    "send a signal, with JSON or text, and continue the run that waits for it",
    ["tenant", "key", "keepFor", "signalUser", "signalThread", ...RESUME_OPTIONS],
    async (...given) => (await import("./send-signal.ts")).sendSignal(...given),
  ],
  ["takeover <thread>", "answer a thread in its agent's place", ["operator", "store"], takeOver],
  ["post <thread> <message...>", "write to a thread's user, as an operator", ["operator", "store"], post],
  ["handback <thread>", "let the agent answer a thread again", ["operator", "store"], handBack],
  ["rewind <run>", "leave a run and those after it out of their thread; no write is undone", ["store"], rewind],
  [
    "fork <run> [message]",
    "take a run on from one of its turns, with something changed",
    ["turn", "instructions", "result", "liveWrites", ...RESUME_OPTIONS],
    async (...given) => (await import("./fork.ts")).fork(...given),
  ],
  [
    "replay <run|file>",
    "run today's code against a recorded run, and show where it diverges",
    ["agent", "liveModel", "baseUrl", "json", "store"],
    async (...given) => (await import("./replay.ts")).replay(...given),
  ],
  [
    "eval <suite>",
    'score an agent on a suite, a file of cases, past "runs", or bfcl, hotpotqa, humaneval or tau',
    [...EVAL_OPTIONS, "baseline", "tolerance", "report"],
    async (...given) => (await import("./eval.ts")).evalSuite(...given),
  ],
  [
    "improve <suite>",
    "propose better instructions from failed cases, if they win on others",
    EVAL_OPTIONS,
    async (...given) => (await import("./eval.ts")).improve(...given),
  ],
  [
    "check [agent]",
    "before a deploy: stranded runs, what has changed, weak spots and cost; --live tries the models",
    ["strict", "live", "maxUsd", "maxTokens", "model", "baseUrl", "price", "mcp", "json", "store"],
    async (...given) => (await import("./check.ts")).check(...given),
  ],
  [
    "serve [agent]",
    "serve a file's agents over HTTP, with Studio",
    [...START_OPTIONS, "httpPort", "host", "origin", "webhook", "temporal", "serverConcurrency", "drain", "logs"],
    async (...given) => (await import("./serve.ts")).serve(...given),
  ],
  [
    "worker [agent]",
    "keep executing queued, decided, due and orphaned runs",
    [...START_OPTIONS, "webhook", "temporal", "workerConcurrency", "drain", "logs"],
    async (...given) => (await import("./serve.ts")).worker(...given),
  ],
  [
    "schedules [action] [words...]",
    "list, add <agent> [task] with --cron or --at, or remove <id>",
    [...START_OPTIONS, "scheduleId", "cron", "timeZone", "at", "thread", "tenant", "user", "name", "limit", "json"],
    async (...given) => (await import("./schedules.ts")).schedules(...given),
  ],
  [
    "mcp [agent]",
    "offer a file's agents and tools to an MCP host",
    [...START_OPTIONS, "tenant", "user", "port", "host"],
    serveMcp,
  ],
  [
    "memory [action] [words...]",
    "list [query], export, forget <id>, or approve <id> of a rule",
    ["tenant", "user", "all", "limit", "json", "store"],
    async (...given) => (await import("./memory.ts")).memory(...given),
  ],
  [
    "store <action> [places...]",
    "copy <from> <to>: move a SQLite store, with its memory, to PostgreSQL",
    ["json", "store"],
    async (...given) => (await import("./store.ts")).store(...given),
  ],
  [
    "assign-tenant <tenant>",
    "give all stored data that has no tenant to this one",
    ["json", "store"],
    async (...given) => (await import("./assign-tenant.ts")).assignTenant(...given),
  ],
  ["init [folder]", "create an agent with a prompt and a test", [], init],
  ["pull [model]", "fetch the local model and its engine", [], pull],
];

/** Builds the command line. `onEnd` receives the exit status of the command that runs. */
export function commandLine(onEnd: (status: number) => void): Command {
  const program = new Command("stepwell")
    .description("A durable runtime for LLM agents.")
    .version(VERSION)
    .exitOverride();
  program.addHelpText("after", "\nIds may be shortened. Exit status: 0 done, 1 failed, 2 wrong usage, 3 paused.");
  for (const [usage, summary, options, action] of COMMANDS) {
    const command = program.command(usage).description(summary);
    for (const name of options) command.option(...(OPTIONS[name] as [string, string, string?]));
    command.action(async () => {
      const flags: Flags = { store: DEFAULT_STORE, ...command.opts<object>() };
      checkTenantId(flags.tenant);
      if (options.includes("store")) setDefaultStore(flags.store);
      onEnd(await action(command.args, flags));
    });
  }
  return program;
}

/** Runs the command line, and resolves to its exit status. */
export async function main(argv: string[]): Promise<number> {
  let status = 0;
  try {
    await commandLine((ended) => {
      status = ended;
    }).parseAsync(argv, { from: "user" });
    return status;
  } catch (error) {
    if (error instanceof CommanderError) return error.exitCode === 0 ? EXIT.done : EXIT.usage;
    say(`${paint("red", "error:")} ${oneLine(messageOf(error), 2000)}`);
    if (process.env.STEPWELL_DEBUG) console.error(error);
    return error instanceof StepwellError && USAGE_ERRORS.test(error.code) ? EXIT.usage : EXIT.failed;
  }
}
