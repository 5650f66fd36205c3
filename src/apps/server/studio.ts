import { createHash } from "node:crypto";
import { readFile } from "node:fs/promises";
import { StepwellError } from "../../util/errors.ts";
import { ownFile } from "../../util/files/package.ts";

let page: Promise<{ html: string; policy: string }> | undefined;

/** Studio as one page, so that it works under any path. Its policy lets it run its own script, and load nothing from elsewhere. */
export async function studioPage(): Promise<Response> {
  page ??= build();
  const { html, policy } = await page.catch((cause) => {
    page = undefined;
    throw new StepwellError(
      "studio_missing",
      "Studio's files are missing. In a bundled app, keep stepwell external. In a clone, run npm run build.",
      {
        cause,
      },
    );
  });
  return new Response(html, {
    headers: {
      "content-type": "text/html; charset=utf-8",
      "content-security-policy": policy,
      "referrer-policy": "no-referrer",
    },
  });
}

async function build(): Promise<{ html: string; policy: string }> {
  const [code = "", style = ""] = await Promise.all(
    ["studio.js", "studio.css"].map((name) => readFile(ownFile(`dist/studio/${name}`), "utf8")),
  );
  const script = code.replace(/<(\/script|!--)/gi, "\\x3c$1");
  const source = (text: string) => `'sha256-${createHash("sha256").update(text).digest("base64")}'`;
  return {
    html: `<!doctype html><html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1"><title>Stepwell</title><link rel="icon" href="data:,"><style>${style}</style></head><body><div id="app"></div><script type="module">${script}</script></body></html>`,
    policy: `default-src 'none'; script-src ${source(script)}; style-src ${source(style)}; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'`,
  };
}
