import { join } from "node:path";
import { agent, StepwellError, type ToolContext } from "../../../../index.ts";
import { messageOf, nothingHappened } from "../../../../util/errors.ts";
import { readText } from "../../../../util/files/records.ts";
import { isObject, type JsonObject } from "../../../../util/json.ts";
import type { Case } from "../../cases/case.ts";
import type { Suite } from "../../suite.ts";
import { locate, readJsonLines } from "../data.ts";
import { type Database, Shop } from "./shop.ts";
import { retailTools } from "./tools.ts";

/** One call of a task's own solution. */
export interface Action {
  name: string;
  arguments: JsonObject;
}

interface Task {
  id: string;
  user_scenario: { persona?: string | null; instructions: Record<string, string | null> | string };
  evaluation_criteria: {
    actions?: Action[] | null;
    communicate_info?: string[] | null;
    nl_assertions?: string[] | null;
    reward_basis?: string[];
  };
}

/** τ-bench's retail domain: a model plays each customer, and a task passes if the database ends as its solution leaves it. */
export async function retail(data: string): Promise<Suite<Shop>> {
  const { folder } = locate(data, ["retail", "tau/retail"], /^tasks\.json$/, "tasks.json");
  const tasks = await readJsonLines<Task>(join(folder, "tasks.json"), ["id", "user_scenario", "evaluation_criteria"]);
  const db = readDatabase(join(folder, "db.json"));
  const instructions = { file: join(folder, "policy.md") };
  return {
    name: "tau",
    agent: agent({ name: "retail", instructions, tools: retailTools }),
    cases: tasks.map((task) => caseOf(task, db)),
    setup: () => new Shop(db),
    state: (shop) => shop.changes(),
    userTurns: 30,
  };
}

function readDatabase(file: string): Database {
  try {
    const db = JSON.parse(readText(file));
    if (["products", "users", "orders"].every((table) => isObject(db?.[table]))) return db;
    throw new Error("It needs products, users and orders.");
  } catch (cause) {
    throw new StepwellError("invalid_input", `${file} cannot be read. ${messageOf(cause)}`, { value: file, cause });
  }
}

function caseOf(
  { id, user_scenario: { persona, instructions }, evaluation_criteria: criteria }: Task,
  db: Database,
): Case {
  const { actions, communicate_info, nl_assertions, reward_basis = ["DB"] } = criteria;
  const parts = typeof instructions === "string" ? { instructions } : { ...instructions, domain: null };
  const shop = new Shop(db);
  for (const { name, arguments: input } of actions ?? []) {
    const execute = retailTools[name]?.execute;
    if (!execute)
      throw new StepwellError("invalid_input", `Task ${id} calls ${name}, which is not a tool of the retail domain.`);
    try {
      execute(input, { deps: shop } as ToolContext);
    } catch (error) {
      // Some solutions begin with a wrong id, as their customer does.
      if (!nothingHappened(error)) throw error;
    }
  }
  const counts = (basis: string, list: string[] | null | undefined) =>
    reward_basis.includes(basis) && list?.length ? list : undefined;
  return {
    id,
    user: Object.entries({ persona, ...parts })
      .flatMap(([label, text]) => (text ? `${label.replaceAll("_", " ")}: ${text}` : []))
      .join("\n"),
    state: reward_basis.includes("DB") ? shop.changes() : undefined,
    contains: counts("COMMUNICATE", communicate_info),
    rubric: counts("NL_ASSERTION", nl_assertions)?.join("\n"),
    solution: actions ?? [],
  };
}
