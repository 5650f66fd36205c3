import { Agent, fetch } from "undici";
import { ToolError } from "../../index.ts";
import { messageOf } from "../../journal/errors.ts";
import { pinnedLookup, portOf, toUrl } from "./address.ts";
import { readUpTo } from "./body.ts";

/** What a server sent. */
export interface Download {
  /** After any redirects. */
  url: string;
  contentType: string;
  bytes: Uint8Array;
  /** There was more. */
  isCut: boolean;
}

const MOST_REDIRECTS = 5;
const HEADERS = {
  "user-agent": "Stepwell",
  accept: "text/html, text/markdown, text/plain, application/pdf, */*;q=0.5",
};

/** Gets a URL. Each hop's addresses are checked, and the connection goes to those and no others. */
export async function download(
  given: string,
  { allow, most, signal }: { allow: readonly string[]; most: number; signal: AbortSignal },
): Promise<Download> {
  let url = toUrl(given);
  for (let hops = 0; hops <= MOST_REDIRECTS; hops++) {
    const dispatcher = new Agent({ connect: { lookup: await pinnedLookup(url.hostname, portOf(url), allow) } });
    try {
      const { status, ok, headers, body } = await fetch(url, {
        dispatcher,
        headers: HEADERS,
        redirect: "manual",
        signal,
      });
      const location = status >= 300 && status < 400 && headers.get("location");
      if (location) url = toUrl(location, url);
      else if (!ok) throw new ToolError(`${url.host} answered with the status ${status}.`);
      else return { url: url.href, contentType: headers.get("content-type") ?? "", ...(await readUpTo(body, most)) };
    } catch (error) {
      if (error instanceof ToolError) throw error;
      throw new ToolError(
        `${url.host} ${signal.aborted ? "did not answer in time" : `could not be read (${messageOf(Object(error).cause ?? error)})`}.`,
      );
    } finally {
      await dispatcher.destroy();
    }
  }
  throw new ToolError(`It redirects more than ${MOST_REDIRECTS} times.`);
}
