import { Command, CommanderError } from "commander";
import { DEFAULT_FILE } from "../../adapters/stores/location.ts";
import { checkTenantId } from "../../core/journal/tenants.ts";
import { messageOf, StepwellError } from "../../util/errors.ts";
import { ownFile, VERSION } from "../../util/files/package.ts";
import { chat } from "./chat.ts";
import { DEFAULT_STORE, EXIT, type Flags, setDefaultStore } from "./flags.ts";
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
  model: [
    "--model <name>",
    "the model to use in place of the agent's: local, openai/<id>, anthropic/<id>, google/<id> or ollama/<id>",
  ],
  baseUrl: ["--base-url <url>", "the address of an OpenAI-compatible server; its key is read from STEPWELL_API_KEY"],
  price: ["--price <in/out>", "the model's price in dollars per million input and output tokens, such as 3/15"],
  thread: ["--thread <id>", "the id of the thread (the conversation)"],
  user: ["--user <id>", "the user that the run or the memory belongs to"],
  tenant: ["--tenant <id>", "the tenant (your customer) that the data belongs to"],
  since: [
    "--since <time>",
    "only decisions made since this time: a date, a time with an offset, or an age such as 30d",
  ],
  format: ["--format <name>", "csv (the default) or jsonl"],
  all: ["--all", "with forget: delete everything that is remembered about the user"],
  name: ["--name <name>", "the agent to use, if the file exports several (default: the first)"],
  agent: ["--agent <file>", "the agent file to load (default: the file that started the run)"],
  allowWrites: ["--allow-writes", "let the built-in file tools write without asking"],
  allowCommands: ["--allow-commands", "let the sandboxed shell run commands without asking"],
  allowNetwork: ["--allow-network", "let the sandboxed shell use this machine's network"],
  mount: ["--mount <path>", "show a path to the sandboxed shell, read-only; can be repeated", collect],
  continue: ["--continue", "continue the agent's latest thread"],
  always: ["--always", "also allow this in the rest of the thread, until it is revoked"],
  json: ["--json", "print JSON"],
  by: ["--by <name>", "the name of the person who decides (default: your user name)"],
  role: ["--role <role>", "your role, if the request requires a role"],
  revision: ["--revision <n>", "the revision that you have read, if another approver has edited the request"],
  operator: ["--by <name>", "the operator (default: your user name)"],
  note: ["--note <text>", "a private remark for the journal; the model and the user are not told"],
  reason: ["--reason <text>", "the reason, which the model receives"],
  input: ["--input <json>", "the arguments to run the call with, in place of the model's"],
  key: ["--key <id>", "an idempotency key; a second signal with the same name and key is ignored"],
  keepFor: ["--keep-for <time>", "how long to keep the signal if no run is waiting for it (default: 7d)"],
  signalUser: ["--user <id>", "delete the stored signal when this user is deleted"],
  signalThread: ["--thread <id>", "delete the stored signal when this thread is deleted"],
  limit: ["--limit <n>", "the maximum number of rows", "20"],
  prompt: ["--prompt <turn>", "print the exact request of a turn, given by number or by path"],
  concurrency: ["--concurrency <n>", "with --each: how many records to work on at once", "10"],
  mcp: ["--mcp <file>", "a JSON file with mcpServers; the agent gets the tools of those servers"],
  port: ["--port <n>", "serve over HTTP on this port, and not on stdio"],
  host: ["--host <address>", "the address to serve on (default: 127.0.0.1); a public address needs STEPWELL_TOKEN"],
  each: ["--each <file>", "run once for each record of a CSV or JSON Lines file; {column} in the task is filled in"],
  out: ["--out <file>", "with --each: write the results to a .csv or .jsonl file"],
  again: ["--again", "with --each: run every record again, including the finished records"],
  retry: ["--retry", "with --each: run the records that failed again"],
  repeatWrites: ["--repeat-writes", "with --each: let a record that failed after a write run again from its start"],
  export: ["--export [file]", "write the run to one file for replay, with secrets removed"],
  liveModel: ["--model <name>", "a live model to pair with the recorded tool results"],
  turn: ["--turn <turn>", "the first turn to run again, by number or by path (default: 1)"],
  instructions: ["--instructions <text>", "other instructions for the agent, as text or as a .md or .txt file"],
  result: ["--result <tool=value>", "replace the recorded result of a tool call; can be repeated", collect],
  liveWrites: ["--live-writes", "really execute writes, including the writes that the original run made"],
  strict: ["--strict", "fail on warnings too"],
  live: ["--live", "also try each model with the agents' schemas, for a few cents; no tool is run"],
  maxUsd: ["--max-usd <dollars>", "with --live: the spending limit (default: 0.50)"],
  maxTokens: ["--max-tokens <n>", "with --live: the token limit for models with no known price (default: 100000)"],
  evalAgent: ["--agent <file>", "the agent file to score (default: the suite's agent, or agent.ts)"],
  data: ["--data <folder>", "the folder that holds a benchmark's files"],
  sample: ["--sample <n>", "use only this many cases of each group, evenly spaced"],
  trials: ["--trials <n>", "how many times to run each case (default: 1)"],
  trialConcurrency: ["--concurrency <n>", "how many trials to run at once (default: 1)"],
  readOnly: ["--read-only", 'run only the tools that are declared "read"'],
  judgeModel: ["--judge-model <name>", "the model that judges answers and simulates users (default: the agent's)"],
  evalAgain: ["--again", "start from the beginning instead of continuing an unfinished eval"],
  baseline: ["--baseline <file>", "an earlier JSON report; fail only if a case has regressed"],
  tolerance: ["--tolerance <percent>", "how far the score may fall below the baseline, such as 5% (default: none)"],
  report: ["--report <file>", "write a .json, .xml (JUnit) or .html report; can be repeated", collect],
  httpPort: ["--port <n>", "the port to serve on (default: 4800)"],
  origin: ["--origin <url>", "another site whose pages may call the API; can be repeated", collect],
  webhook: ["--webhook <url>", "post new requests and finished runs to this URL, signed with STEPWELL_WEBHOOK_SECRET"],
  temporal: ["--temporal <address>", "the host:port of a Temporal server, which then assigns runs to workers"],
  workerConcurrency: ["--concurrency <n>", "how many runs to execute at once (default: 10)"],
  serverConcurrency: ["--concurrency <n>", "how many runs to execute at once (default: 100); 0 leaves them to workers"],
  drain: ["--drain <time>", "how long running runs may continue after SIGTERM (default: 20s)"],
  scheduleId: ["--id <id>", "with add: the schedule's id; an existing schedule with this id is replaced"],
  cron: ["--cron <expression>", 'with add: when to run, such as "0 8 * * *"'],
  timeZone: ["--time-zone <name>", "the time zone of --cron, such as Europe/Oslo (default: UTC)"],
  at: ["--at <time>", "with add: run once, at a time such as 2030-01-31T08:00:00+01:00"],
  noInstall: ["--no-install", "write the files, but do not install the dependencies"],
  logs: ["--json", "write the log as lines of JSON, to stdout"],
} satisfies Record<string, [flag: string, help: string, (string | typeof collect)?]>;

type Option = keyof typeof OPTIONS;
const START_OPTIONS: Option[] = ["model", "baseUrl", "price", "allowWrites", "mcp", "store"];
const SHELL_OPTIONS: Option[] = ["allowCommands", "allowNetwork", "mount"];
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

/** The commands, under their headings in `--help`. */
const COMMANDS: Record<string, [usage: string, summary: string, options: Option[], action: Action][]> = {
  "Get started": [
    [
      "init [folder]",
      "add an agent, a test and an eval to a new or existing project",
      ["noInstall"],
      async (...given) => (await import("./init.ts")).init(...given),
    ],
    [
      "dev [agent]",
      "serve Studio and the API, and reload the agents when you save a file",
      [...START_OPTIONS, "httpPort", "host", "origin"],
      async (...given) => (await import("./dev.ts")).dev(...given),
    ],
    [
      "chat [agent]",
      "talk with an agent",
      [...START_OPTIONS, ...SHELL_OPTIONS, "thread", "continue", "tenant", "user", "name"],
      chat,
    ],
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
    ["pull [model]", "download the local model and its engine", [], pull],
  ],
  "Runs and threads": [
    ["runs", "list runs, the newest first", ["tenant", "thread", "limit", "json", "store"], runs],
    ["show <run>", "print a run as a tree", ["prompt", "export", "json", "store"], show],
    ["resume <run>", "continue a paused, killed or failed run", RESUME_OPTIONS, resume],
    ["cancel <run>", "cancel a run, even if another process is executing it", ["json", "store"], cancel],
    [
      "signal <name> [payload]",
      "send a signal, with JSON or text, and continue the run that waits for it",
      ["tenant", "key", "keepFor", "signalUser", "signalThread", ...RESUME_OPTIONS],
      async (...given) => (await import("./send-signal.ts")).sendSignal(...given),
    ],
    [
      "rewind <run>",
      "remove a run and all later runs from their thread's history; writes are not undone",
      ["store"],
      rewind,
    ],
    [
      "takeover <thread>",
      "stop the agent from answering a thread, so that an operator can answer",
      ["operator", "store"],
      takeOver,
    ],
    ["post <thread> <message...>", "write to a thread's user, as an operator", ["operator", "store"], post],
    ["handback <thread>", "let the agent answer a thread again", ["operator", "store"], handBack],
  ],
  Approvals: [
    [
      "inbox",
      "list the open requests: approvals, questions, limits and calls in doubt",
      ["tenant", "limit", "json", "store"],
      inbox,
    ],
    [
      "approve <request>",
      "approve a call, or double a limit, and continue the run",
      ["input", "always", "revision", "note", "by", "role", ...RESUME_OPTIONS],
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
      "audit",
      "print the audit trail of decisions, as CSV or JSON Lines",
      ["tenant", "since", "format", "store"],
      async (...given) => (await import("./audit.ts")).audit(...given),
    ],
  ],
  Test: [
    [
      "eval <suite>",
      'score an agent on a suite, a file of cases, past "runs", or bfcl, hotpotqa, humaneval or tau',
      [...EVAL_OPTIONS, "baseline", "tolerance", "report"],
      async (...given) => (await import("./eval.ts")).evalSuite(...given),
    ],
    [
      "improve <suite>",
      "propose better instructions from failed cases, and test them on held-out cases",
      EVAL_OPTIONS,
      async (...given) => (await import("./eval.ts")).improve(...given),
    ],
    [
      "replay <run|file>",
      "run today's code against a recorded run, and show where it diverges",
      ["agent", "liveModel", "baseUrl", "json", "store"],
      async (...given) => (await import("./replay.ts")).replay(...given),
    ],
    [
      "fork <run> [message]",
      "run a copy of a run from one of its turns, with something changed",
      ["turn", "instructions", "result", "liveWrites", ...RESUME_OPTIONS],
      async (...given) => (await import("./fork.ts")).fork(...given),
    ],
    [
      "check [agent]",
      "check new code before a deploy: runs that cannot continue, changes, risks and cost",
      ["strict", "live", "maxUsd", "maxTokens", "model", "baseUrl", "price", "mcp", "json", "store"],
      async (...given) => (await import("./check.ts")).check(...given),
    ],
  ],
  Deploy: [
    [
      "serve [agent]",
      "serve a file's agents over HTTP, with Studio",
      [...START_OPTIONS, "httpPort", "host", "origin", "webhook", "temporal", "serverConcurrency", "drain", "logs"],
      async (...given) => (await import("./serve.ts")).serve(...given),
    ],
    [
      "worker [agent]",
      "execute queued, approved, due and interrupted runs until stopped",
      [...START_OPTIONS, "webhook", "temporal", "workerConcurrency", "drain", "logs"],
      async (...given) => (await import("./serve.ts")).worker(...given),
    ],
    [
      "mcp [agent]",
      "offer a file's agents and tools to an MCP host",
      [...START_OPTIONS, "tenant", "user", "port", "host"],
      serveMcp,
    ],
    [
      "schedules [action] [words...]",
      "manage schedules: list, add <agent> [task] with --cron or --at, or remove <id>",
      [...START_OPTIONS, "scheduleId", "cron", "timeZone", "at", "thread", "tenant", "user", "name", "limit", "json"],
      async (...given) => (await import("./schedules.ts")).schedules(...given),
    ],
  ],
  "Stored data": [
    [
      "memory [action] [words...]",
      "manage a user's memory: list [query], export, forget <id>, or approve <id> for a rule",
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
      "assign all stored data that has no tenant to this tenant",
      ["json", "store"],
      async (...given) => (await import("./assign-tenant.ts")).assignTenant(...given),
    ],
  ],
};

/** Builds the command line. `onEnd` receives the exit status of the command that runs. */
export function commandLine(onEnd: (status: number) => void): Command {
  const program = new Command("stepwell")
    .description("A durable runtime for LLM agents.")
    .version(VERSION)
    .exitOverride();
  program.addHelpText(
    "after",
    `\nAn id can be shortened to a unique prefix.\nThe exit status is 0 for success, 1 for failure, 2 for wrong usage and 3 for a paused run.\nThe manual is in ${ownFile("docs")}.`,
  );
  const grouped = Object.entries(COMMANDS).flatMap(([group, commands]) =>
    commands.map((each) => [group, ...each] as const),
  );
  for (const [group, usage, summary, options, action] of grouped) {
    const command = program.command(usage).description(summary).helpGroup(`${group}:`);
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
