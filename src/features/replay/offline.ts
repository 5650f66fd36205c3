import type { LanguageModel } from "../../extend.ts";
import { type Model, model as modelOf } from "../../index.ts";
import { StepwellError } from "../../util/errors.ts";

/** A model's provider, for what it says of itself. That takes no key. */
async function identityOf(model: Model): Promise<LanguageModel> {
  return model.load().catch(() => model.with({ apiKey: "none" }).load());
}

/** A model that has the rules, the window and the price of another, and cannot be called. */
export function offline(like: Model, window?: number, identify = () => identityOf(like)): Model {
  const refuse = () =>
    Promise.reject(new StepwellError("offline", `${like.name} cannot be called in a replay or a dry run.`));
  const load = async (): Promise<LanguageModel> => {
    const own = (await identify()) as LanguageModel & { config?: object };
    const { specificationVersion, provider, modelId } = own;
    const known = { window: window ?? own.window, config: { ...own.config, offline: true } };
    return { specificationVersion, provider, modelId, doGenerate: refuse, doStream: refuse, ...known };
  };
  return { name: like.name, settings: like.settings, load, with: (more) => offline(like.with(more), window, identify) };
}

/** The model that a run has recorded. It keeps the settings of today's, if that is the same. */
export function asRecorded(
  { name, origin = name, window }: { name: string; origin?: string; window?: number },
  today: Model,
): Model {
  if (name === today.name) return offline(today, window);
  const [provider = "", ...rest] = origin.split("/");
  if (provider === "local") return offline(modelOf(name));
  const identity = { specificationVersion: "v3", provider, modelId: rest.join("/"), doGenerate() {} };
  return { ...offline(modelOf(identity as unknown as LanguageModel), window), name };
}
