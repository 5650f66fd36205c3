// The agents of the case `local`. Each writes to stderr when its reply began, and how long its tokens took.
import { agent } from "stepwell";

const rules = Array.from({ length: 30 }, (_, n) => `Rule ${n + 1}: shelf ${n + 7} holds ${n + 3} maps of the coast.`);

const stopwatch = {
  name: "stopwatch",
  times: [],
  filterStream: () => (piece) => {
    if (piece) stopwatch.times.push(Date.now());
    return piece ?? "";
  },
  async wrapModel(request, next) {
    await next({ ...request, model: request.model.with({ maxOutputTokens: 64, temperature: 0 }) });
    const { times } = stopwatch;
    console.error(`TIMES ${JSON.stringify({ first: times[0], writing: times.at(-1) - times[0] })}`);
    return { content: [{ type: "text", text: '{"story":""}' }], finishReason: "stop" };
  },
};

const common = { instructions: `${process.env.SALT}\n${rules.join("\n")}`, middleware: [stopwatch] };
const outputSchema = { type: "object", properties: { story: { type: "string" } }, required: ["story"] };
const native = {
  name: "native",
  wrapModel: (request, next) => next({ ...request, responseSchema: outputSchema }),
};

export default [
  agent({ name: "text", ...common }),
  agent({ name: "grammar", ...common, middleware: [stopwatch, native] }),
];
