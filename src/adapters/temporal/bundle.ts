import { readFile } from "node:fs/promises";
import { join } from "node:path";
import type { Logger } from "@temporalio/worker";
import { ownFile, resolveFile } from "../../util/files/package.ts";
import { saveFile } from "../../util/files/save.ts";
import { hash } from "../../util/hash.ts";
import { cacheFolder } from "../local/host.ts";

/**
 * The workflow as Temporal's sandbox takes it. It has to be built by the very SDK that runs it, which takes seconds, so
 * it is kept in the cache folder.
 */
export async function bundleOf(sdk: typeof import("@temporalio/worker"), logger: Logger): Promise<{ code: string }> {
  const workflowsPath = ownFile("dist/temporal/workflow.js");
  const { version } = JSON.parse(await readFile(resolveFile("@temporalio/worker/package.json"), "utf8"));
  const path = join(cacheFolder(), "temporal", `${version}-${hash(await readFile(workflowsPath, "utf8"), 12)}.js`);
  const kept = await readFile(path, "utf8").catch(() => undefined);
  if (kept) return { code: kept };

  const { code } = await sdk.bundleWorkflowCode({ workflowsPath, logger });
  try {
    saveFile(path, code);
  } catch {
    // Where nothing can be written, each start builds it.
  }
  return { code };
}
