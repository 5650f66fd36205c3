import { beforeAll, expect, test } from "vitest";
import { CONNECTION_ERRORS, PHONE } from "../support/browser.ts";
import { serveStudio } from "../support/studio.ts";

let studio;
beforeAll(async () => {
  studio = await serveStudio();
});

async function signIn(page, token) {
  await page.getByLabel("Access token").fill(token);
  await page.press("Sign in");
}

test("a token with a curly quote is refused by name, and a wrong one can be corrected", async () => {
  const page = await studio.open(undefined, "inbox", { expected: /401/, viewport: PHONE });
  await signIn(page, "“approver”");
  await page.see("A token cannot contain “ (U+201C)");
  await page.auditAll("sign-in");
  await signIn(page, "wrong");
  await page.see("That token was not accepted.");
  await signIn(page, " approver ");
  await page.see("Order id");
});

test("a session that ends shows the sign-in form, and signing in returns to the same place", async () => {
  studio.callers.brief = studio.callers.approver;
  const page = await studio.open("brief", "inbox?search=A-299", { expected: /401/ });
  await page.see("Order id");
  studio.callers.brief = null;
  await page.see("Your session has ended");
  expect(await page.getByText("Order id").count()).toBe(0);
  await signIn(page, "approver");
  await page.see("Order id");
  expect(page.url()).toMatch(/#\/inbox\?search=A-299$/);
});

test("a page says that the server is down, and recovers by itself", async () => {
  const page = await studio.open("approver", "inbox", { expected: CONNECTION_ERRORS });
  await page.see("Order id");
  await studio.stop();
  await page.see("The server cannot be reached");
  await studio.start();
  await page.getByRole("alert").waitFor({ state: "detached" });
});
