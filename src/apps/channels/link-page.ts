// The pages of a link. They have no script, load nothing and link nowhere, so the address cannot leave the browser.

import { createHash } from "node:crypto";
import { html, raw } from "hono/html";
import type { RequestView } from "./request-view.ts";

const STYLE = `
:root { color-scheme: light dark; --rule: light-dark(#e2e0da, #30353a); --soft: light-dark(#5c636a, #a0a8af);
  --accent: light-dark(#0b6b69, #5fd0c8); --card: light-dark(#fff, #1a1d20); --inset: light-dark(#f3f2ee, #23272b) }
* { box-sizing: border-box; margin: 0 }
body { padding: 8vh 16px; font: 16px/1.5 system-ui, sans-serif; color: light-dark(#1d2125, #e7e9ea);
  background: light-dark(#f6f5f2, #121416); overflow-wrap: anywhere }
main { max-width: 600px; margin: auto; padding: clamp(18px, 5vw, 32px); background: var(--card);
  border: 1px solid var(--rule); border-radius: 12px }
main, form { display: grid; grid-template-columns: minmax(0, 1fr); gap: 16px }
h1 { font-size: 22px; line-height: 1.3 }
h1 + p { margin-top: -8px; white-space: pre-wrap }
h1 + p, dt, label, footer { color: var(--soft) }
dl, label, footer { font-size: 14px }
dl { display: grid; grid-template-columns: max-content minmax(0, 1fr); gap: 2px 20px }
pre { padding: 14px 16px; font: 14px/1.5 ui-monospace, Menlo, Consolas, monospace; white-space: pre-wrap;
  background: var(--inset); border-radius: 8px }
.status { padding-top: 16px; border-top: 1px solid var(--rule); font-weight: 600 }
.notice { padding: 10px 14px; border-radius: 8px; background: light-dark(#fbf1db, #342a15) }
.notice.done { background: light-dark(#e2f1ef, #173130) }
textarea { display: block; width: 100%; margin-top: 4px; padding: 8px 10px; font: inherit; font-size: 16px; resize: vertical;
  background: none; border: 1px solid var(--soft); border-radius: 8px }
form div { display: flex; flex-wrap: wrap; gap: 12px }
button { flex: 1; padding: 10px 20px; font: inherit; font-weight: 600; white-space: nowrap; cursor: pointer; border-radius: 8px;
  color: light-dark(#b3261e, #ff9188); background: none; border: 1px solid }
button[value=approve] { color: var(--card); background: var(--accent); border-color: var(--accent) }
:focus-visible { outline: 2px solid var(--accent); outline-offset: 2px }
`;

const HEADERS = {
  "content-type": "text/html; charset=utf-8",
  "content-security-policy": `default-src 'none'; style-src 'sha256-${createHash("sha256").update(STYLE).digest("base64")}'; img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'`,
  "referrer-policy": "no-referrer",
  "cache-control": "no-store",
  "x-robots-tag": "noindex",
};

type Html = ReturnType<typeof html>;

/** The title is the same for all, since a browser keeps it in its history. */
async function page(status: number, body: Html): Promise<Response> {
  const whole = await html`<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Request</title>
<link rel="icon" href="data:,">
<style>${raw(STYLE)}</style>
</head>
<body><main>${body}</main></body>
</html>`;
  return new Response(String(whole), { status, headers: HEADERS });
}

/** A page that says why a link shows no request. */
export const noticePage = (status: number, title: string, text: string): Promise<Response> =>
  page(status, html`<h1>${title}</h1><p>${text}</p>`);

/** A request's page, with its buttons if it is open. `notice` says what came of a decision. */
export function requestPage(
  status: number,
  view: RequestView,
  { approver, notice }: { approver: string; notice?: string },
): Promise<Response> {
  const { title, question, input, facts, choices, revision } = view;
  const form = html`<form method="post">
<input type="hidden" name="revision" value="${revision}">
<label>Reason (optional; the user may be told)<textarea name="reason" rows="2" maxlength="4000"></textarea></label>
<div>
<button name="decision" value="approve">${choices.approve}</button>
<button name="decision" value="deny">${choices.deny}</button>
</div>
</form>`;
  return page(
    status,
    html`${notice && html`<p class="notice ${status === 200 ? "done" : ""}" role="status">${notice}</p>`}
<h1>${title}</h1>
<p>${question}</p>
${input === undefined ? "" : html`<pre>${input}</pre>`}
<dl>${facts.map(([label, value]) => html`<dt>${label}</dt><dd>${value}</dd>`)}</dl>
<p class="status">${view.status}</p>
${choices.deny ? form : ""}
<footer>This link is for ${approver}. Anyone who has the link can decide as that person, so do not forward it.</footer>`,
  );
}
