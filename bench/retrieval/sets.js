// Each set is a list of tasks: some texts, and queries with a test of what was found for them.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";

export const linesOf = (...path) =>
  readFileSync(join(...path), "utf8")
    .split("\n")
    .filter(Boolean)
    .map((line) => JSON.parse(line));
const userTexts = ({ question }) => question.flat().flatMap(({ role, content }) => (role === "user" ? content : []));

/** All distinct functions, by name. The wanted one must be among the first five. */
export function tools(data) {
  const items = linesOf(data, "bfcl/BFCL_v4_live_multiple.json");
  const answers = linesOf(data, "bfcl/possible_answer/BFCL_v4_live_multiple.json");
  const distinct = new Map(
    items
      .flatMap((item) => item.function)
      .reverse()
      .map((one) => [one.name, one]),
  );
  const tools = [...distinct.values()].map(({ name, description, parameters }) => ({
    name,
    description,
    inputSchema: parameters,
  }));
  const texts = tools.map(({ name, description, inputSchema }) => {
    const parameters = Object.entries(inputSchema.properties).map(
      ([key, { description = "" }]) => `${key} ${description}`,
    );
    return [name, description, ...parameters].join("\n");
  });
  const queries = items.map((item, index) => ({
    id: item.id,
    query: userTexts(item).join("\n"),
    score: (found) => Number(found.some((at) => tools[at].name in answers[index].ground_truth[0])),
  }));
  return [{ texts, tools, queries }];
}

/** One memory for each scenario, with an entry for each turn. One of the first five must hold an accepted answer. */
export function memories(data) {
  const folder = join(data, "bfcl/memory_prereq_conversation");
  const answers = linesOf(data, "bfcl/possible_answer/BFCL_v4_memory.json");
  const plain = (text) =>
    ` ${text
      .toLowerCase()
      .replace(/[,./\-_*^()]/g, "")
      .replace(/[^\p{L}\p{N}]+/gu, " ")} `;
  return readdirSync(folder).map((file) => {
    const texts = linesOf(folder, file).flatMap(userTexts);
    const queries = linesOf(data, "bfcl/BFCL_v4_memory.json").flatMap((item, index) => {
      const holds = (at) =>
        answers[index].ground_truth.some((answer) => plain(texts[at]).includes(` ${plain(answer).trim()} `));
      const isAnswerable = file === `memory_${item.scenario}.json` && texts.some((_, at) => holds(at));
      return isAnswerable
        ? { id: item.id, query: userTexts(item).join("\n"), score: (found) => Number(found.some(holds)) }
        : [];
    });
    return { texts, queries };
  });
}

/** The paragraphs of all questions in one memory. The score is the share of the two supporting ones among the first five. */
export function paragraphs(data) {
  const items = linesOf(data, "hotpotqa/distractor.jsonl");
  const all = [...new Map(items.flatMap(({ context }) => context))];
  const queries = items.map(({ _id, question, supporting_titles: titles }) => ({
    id: _id,
    query: question,
    score: (found) => found.filter((at) => titles.includes(all[at][0])).length / titles.length,
  }));
  return [{ texts: all.map(([title, sentences]) => `${title}\n${sentences.join(" ")}`), queries }];
}
