import { type Middleware, type RunContext, type ToolContext, ToolError, tool } from "../../../index.ts";
import { type Duration, toMillis } from "../../../util/duration.ts";
import { messageOf } from "../../../util/errors.ts";
import { checkAllow, toUrl } from "../../../util/http/address.ts";
import { checkOptions } from "../../../util/options.ts";
import { partOf } from "./parts.ts";
import type { Tab } from "./tab.ts";

/** Which browser to use, and what it may reach. */
export interface BrowserOptions {
  /** Hosts, addresses and ranges that may be opened though they are not public. */
  allow?: readonly string[];
  /** By default the Chromium on the `PATH`, or else Chrome. */
  executablePath?: string;
  /** For one action. Default 15 seconds. */
  timeout?: Duration;
  /** How long a paused run keeps its page. Default 10 minutes. */
  keep?: Duration;
}

const MAX_BROWSERS = 8;
/** What identifies a browser, and ends it. The tools name these fields, so that the thread's history need not be loaded. */
type Owner = Pick<ToolContext, "runId" | "agentPath" | "onLeave">;
const keyOf = ({ runId, agentPath = "" }: Pick<RunContext, "runId" | "agentPath">) => `${runId} ${agentPath}`;
const text = { type: "string" } as const;
const ref = {
  type: "string",
  pattern: "^(f\\d+)?e\\d+$",
  description: "As in the page's outline, such as e3.",
} as const;

/**
 * Tools that control a real browser. Each run of an agent has its own browser, which closes when the run ends.
 * `close()` closes the browsers of paused runs.
 */
export function browser(options: BrowserOptions = {}): Middleware & { close(): Promise<void> } {
  checkOptions(options, ["allow", "executablePath", "timeout", "keep"], "browser()");
  const { allow = [], executablePath } = options;
  const [timeout = 0, keep = 0] = [options.timeout ?? "15s", options.keep ?? "10m"].map((time) =>
    Math.min(toMillis(time, "A browser's time"), 2 ** 28),
  );
  checkAllow(allow);
  const open = new Map<string, { tab: Promise<Tab>; cleanUp?(): void }>();

  async function close(key: string): Promise<void> {
    const session = open.get(key);
    open.delete(key);
    session?.cleanUp?.();
    await session?.tab.then((tab) => tab.close()).catch(() => {});
  }

  async function tabOf(owner: Owner, mayOpen = false): Promise<Tab> {
    const key = keyOf(owner);
    if (!open.has(key) && !mayOpen) throw new ToolError("No page is open. Use browser_navigate first.");
    if (!open.has(key) && open.size >= MAX_BROWSERS)
      throw new ToolError(`${MAX_BROWSERS} browsers are open already. Try again later.`);
    const session = open.get(key) ?? {
      tab: import("./tab.ts").then(({ openTab }) => openTab(allow, executablePath, timeout)),
    };
    open.set(key, session);
    session.cleanUp?.();
    session.cleanUp = owner.onLeave(({ isPaused }) => {
      // A run that waits for the approval of a click still needs its page.
      const timer = setTimeout(close, isPaused ? keep : 0, key);
      session.cleanUp = () => clearTimeout(timer);
    });
    return session.tab.catch((error) => close(key).then(() => Promise.reject(error)));
  }

  async function outline(tab: Tab, part = 1): Promise<string> {
    const page = tab.page();
    await page.waitForLoadState("networkidle", { timeout: 2000 }).catch(() => {});
    const snapshot = await page.ariaSnapshot({ mode: "ai" });
    return [`Source: ${page.url()}`, ...tab.refusals(), "", partOf(snapshot, part)].join("\n");
  }

  async function elementOf(tab: Tab, name: string) {
    const element = tab.page().locator(`aria-ref=${name}`);
    if ((await element.count().catch(() => 0)) === 0) throw new ToolError(`There is no ${name} now. Use browser_read.`);
    return element;
  }

  const reading = {
    effect: "read",
    risk: "low",
    untrusted: true,
    lock: "browser",
    timeout: 60_000 + 3 * timeout,
    resultTokens: 8000,
  } as const;
  const acting = { ...reading, effect: "write", risk: "medium", egress: true } as const;
  const rejectWithFirstLine = (error: unknown) => Promise.reject(new Error(messageOf(error).split("\n")[0]));
  const tools = {
    browser_navigate: tool({
      description: "Open a URL in the browser, and get an outline of the page.",
      inputSchema: { type: "object", properties: { url: text }, required: ["url"] },
      ...reading,
      egress: true,
      async execute({ url }, { runId, agentPath, onLeave }) {
        const { href } = toUrl(url);
        const tab = await tabOf({ runId, agentPath, onLeave }, true);
        const page = tab.page();
        await page.goto(href).catch(async (error) => {
          // Chromium then loads its own error page, which would interrupt the next navigation.
          await page.waitForEvent("load", { timeout: 1000 }).catch(() => {});
          return rejectWithFirstLine(tab.refusals()[0] ?? error);
        });
        return outline(tab);
      },
    }),
    browser_read: tool({
      description: "Get an outline of the page as it is now. A long one comes in parts.",
      inputSchema: { type: "object", properties: { part: { type: "integer", minimum: 0 } } },
      ...reading,
      polling: true,
      execute: async ({ part }, { runId, agentPath, onLeave }) =>
        outline(await tabOf({ runId, agentPath, onLeave }), part),
    }),
    browser_click: tool({
      description: "Click an element of the page.",
      inputSchema: { type: "object", properties: { ref }, required: ["ref"] },
      ...acting,
      async execute({ ref }, { runId, agentPath, onLeave }) {
        const tab = await tabOf({ runId, agentPath, onLeave });
        await (await elementOf(tab, ref)).click().catch(rejectWithFirstLine);
        return outline(tab);
      },
    }),
    browser_type: tool({
      description: "Replace the text of a field, or pick an option of a list. With submit, press Enter after.",
      inputSchema: {
        type: "object",
        properties: { ref, text, submit: { type: "boolean" } },
        required: ["ref", "text"],
      },
      ...acting,
      async execute({ ref, text, submit }, { runId, agentPath, onLeave }) {
        const tab = await tabOf({ runId, agentPath, onLeave });
        const element = await elementOf(tab, ref);
        const isList = await element.evaluate((node: { tagName: string }) => node.tagName === "SELECT");
        await (isList ? element.selectOption(text) : element.fill(text)).catch(rejectWithFirstLine);
        if (submit) await element.press("Enter").catch(rejectWithFirstLine);
        return outline(tab);
      },
    }),
    browser_screenshot: tool({
      description: "See the page as a picture.",
      ...reading,
      execute: async (_, { runId, agentPath, onLeave }) => ({
        type: "image",
        mediaType: "image/png",
        data: await (await tabOf({ runId, agentPath, onLeave })).page().screenshot(),
      }),
    }),
  };
  return {
    name: "browser",
    tools,
    afterRun: (_result, { runId, agentPath }) => close(keyOf({ runId, agentPath })),
    close: async () => void (await Promise.all([...open.keys()].map(close))),
  };
}
