import { checkOptions } from "../../agent/checks.ts";
import { type Duration, toMillis } from "../../engine/duration.ts";
import { type Middleware, type RunContext, type ToolContext, ToolError, tool } from "../../index.ts";
import { messageOf } from "../../journal/errors.ts";
import { checkAllow, toUrl } from "./address.ts";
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

const MOST_BROWSERS = 8;
const keyOf = ({ runId, agentPath = "" }: RunContext) => `${runId} ${agentPath}`;
const text = { type: "string" } as const;
const ref = {
  type: "string",
  pattern: "^(f\\d+)?e\\d+$",
  description: "As in the page's outline, such as e3.",
} as const;

/** Tools that drive a real browser. Each run of an agent has its own, which ends with it. `close()` ends those of paused runs. */
export function browser(options: BrowserOptions = {}): Middleware & { close(): Promise<void> } {
  checkOptions(options, ["allow", "executablePath", "timeout", "keep"], "browser()");
  const { allow = [], executablePath } = options;
  const [timeout = 0, keep = 0] = [options.timeout ?? "15s", options.keep ?? "10m"].map((time) =>
    Math.min(toMillis(time, "A browser's time"), 2 ** 28),
  );
  checkAllow(allow);
  const open = new Map<string, { tab: Promise<Tab>; forget?(): void }>();

  async function close(key: string): Promise<void> {
    const session = open.get(key);
    open.delete(key);
    session?.forget?.();
    await session?.tab.then((tab) => tab.close()).catch(() => {});
  }

  async function tabOf(ctx: ToolContext, mayOpen = false): Promise<Tab> {
    const key = keyOf(ctx);
    if (!open.has(key) && !mayOpen) throw new ToolError("No page is open. Use browser_navigate first.");
    if (!open.has(key) && open.size >= MOST_BROWSERS)
      throw new ToolError(`${MOST_BROWSERS} browsers are open already. Try again later.`);
    const session = open.get(key) ?? {
      tab: import("./tab.ts").then(({ openTab }) => openTab(allow, executablePath, timeout)),
    };
    open.set(key, session);
    session.forget?.();
    session.forget = ctx.onLeave(({ isPaused }) => {
      // A run that waits for the approval of a click still needs its page.
      const timer = setTimeout(close, isPaused ? keep : 0, key);
      session.forget = () => clearTimeout(timer);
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
  const brief = (error: unknown) => Promise.reject(new Error(messageOf(error).split("\n")[0]));
  const tools = {
    browser_navigate: tool({
      description: "Open a URL in the browser, and get an outline of the page.",
      inputSchema: { type: "object", properties: { url: text }, required: ["url"] },
      ...reading,
      egress: true,
      async execute({ url }, ctx) {
        const { href } = toUrl(url);
        const tab = await tabOf(ctx, true);
        const page = tab.page();
        await page.goto(href).catch(async (error) => {
          // Chromium goes on to a page of its own, which would interrupt the next navigation.
          await page.waitForEvent("load", { timeout: 1000 }).catch(() => {});
          return brief(tab.refusals()[0] ?? error);
        });
        return outline(tab);
      },
    }),
    browser_read: tool({
      description: "Get an outline of the page as it is now. A long one comes in parts.",
      inputSchema: { type: "object", properties: { part: { type: "integer", minimum: 0 } } },
      ...reading,
      polling: true,
      execute: async ({ part }, ctx) => outline(await tabOf(ctx), part),
    }),
    browser_click: tool({
      description: "Click an element of the page.",
      inputSchema: { type: "object", properties: { ref }, required: ["ref"] },
      ...acting,
      async execute({ ref }, ctx) {
        const tab = await tabOf(ctx);
        await (await elementOf(tab, ref)).click().catch(brief);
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
      async execute({ ref, text, submit }, ctx) {
        const tab = await tabOf(ctx);
        const element = await elementOf(tab, ref);
        const isList = await element.evaluate((node) => node.tagName === "SELECT");
        await (isList ? element.selectOption(text) : element.fill(text)).catch(brief);
        if (submit) await element.press("Enter").catch(brief);
        return outline(tab);
      },
    }),
    browser_screenshot: tool({
      description: "See the page as a picture.",
      ...reading,
      execute: async (_, ctx) => ({
        type: "image",
        mediaType: "image/png",
        data: await (await tabOf(ctx)).page().screenshot(),
      }),
    }),
  };
  return {
    name: "browser",
    tools,
    afterRun: (_, ctx) => close(keyOf(ctx)),
    close: async () => void (await Promise.all([...open.keys()].map(close))),
  };
}
