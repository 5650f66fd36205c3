// Real Chromium for Studio's tests. With SHOTS=<folder>, each audit also saves a screenshot.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { chromium } from "playwright-core";
import { afterAll, expect, onTestFinished } from "vitest";

const AXE = readFileSync(createRequire(import.meta.url).resolve("axe-core/axe.min.js"), "utf8");

const DESKTOP = { width: 1360, height: 900 };
export const PHONE = { width: 375, height: 740 };

/** What the console says while a server is down. */
export const CONNECTION_ERRORS = /ERR_CONNECTION|ERR_EMPTY|ERR_INCOMPLETE|ERR_FAILED|status of 503/;

let launched;
afterAll(async () => (await launched)?.close());

/**
 * A page whose test fails on any error in its console, but for those that are `expected`. `token` signs in, and `beside`
 * makes it another tab of that page's browser.
 */
export async function visit(url, { expected = /^$/, token, beside, ...options } = {}) {
  launched ??= chromium.launch({
    executablePath: "/usr/bin/chromium",
    args: ["--no-sandbox", "--disable-background-networking"],
  });
  const context = beside?.context() ?? (await (await launched).newContext({ viewport: DESKTOP, ...options }));
  const page = await context.newPage();
  const errors = [];
  page.on("pageerror", (error) => errors.push(error.message));
  page.on(
    "console",
    (message) => message.type() === "error" && !expected.test(message.text()) && errors.push(message.text()),
  );
  page.setDefaultTimeout(20_000);
  onTestFinished(() => (beside ? page : context).close().then(() => expect(errors).toEqual([])));
  if (token)
    await page.addInitScript((first) => {
      if (!sessionStorage.getItem("seeded")) sessionStorage.setItem("stepwell-token", first);
      sessionStorage.setItem("seeded", "yes");
    }, token);
  await page.goto(url);

  /** Holds the page to axe, and to the width of the screen. */
  async function audit(name) {
    if (process.env.SHOTS) await page.screenshot({ path: join(process.env.SHOTS, `${name}.png`) });
    if (!(await page.evaluate("'axe' in window"))) await page.evaluate(AXE);
    const { violations } = await page.evaluate('axe.run({ resultTypes: ["violations"] })');
    const serious = violations.filter(({ impact }) => impact === "serious" || impact === "critical");
    expect(serious.map(({ id, nodes }) => `${name}: ${id} ${nodes[0].html}`)).toEqual([]);
    expect(await page.evaluate("document.documentElement.scrollWidth <= innerWidth"), name).toBe(true);
  }

  /** Audits the page at both widths, one in each theme. Screenshots are taken of all four. */
  async function auditAll(name) {
    const before = page.viewportSize();
    const looks = [
      ["desktop", DESKTOP, "light"],
      ["phone", PHONE, "dark"],
    ];
    if (process.env.SHOTS) looks.push(["desktop", DESKTOP, "dark"], ["phone", PHONE, "light"]);
    for (const [width, viewport, colorScheme] of looks) {
      await page.setViewportSize(viewport);
      await page.emulateMedia({ colorScheme });
      await audit(`${name}-${width}-${colorScheme}`);
    }
    await page.setViewportSize(before);
  }

  return Object.assign(page, {
    see: (text) => page.getByText(text).first().waitFor(),
    press: (name) => page.getByRole("button", { name, exact: true }).first().click(),
    follow: (name) => page.getByRole("link", { name, exact: true }).first().click(),
    audit,
    auditAll,
  });
}
