// The chat's commands that only read or change the thread's grants, or print help. They work during a reply too.

import type { Runtime } from "../../index.ts";
import { currentUser } from "./decisions.ts";
import { usage } from "./flags.ts";
import { describeGrant } from "./request-preview.ts";
import { paint, say } from "./terminal.ts";

const HELP = `/decide          Decide the requests that you left for later
/grants          List what is always allowed in this thread
/revoke <id>     Ask again for one of those, or for "all"
/exit, Ctrl-D    Leave
Ctrl-C           Stop the reply, clear the message, or leave
Ctrl-J           Add a line (or Alt-Enter, or \\ and Enter)
Up, Down         Recall this thread's messages

A message that you send during a reply steers that reply.`;

const SHORT_ID = 6;

/** Carries out a command. Returns nothing if the line is not one of these commands. */
export function runCommand(runtime: Runtime, threadId: string, line: string): Promise<void> | undefined {
  const [, name, argument] = /^\/(help|grants|revoke)(?: +(\S+))?$/.exec(line.trim()) ?? [];
  if (name === "help") return Promise.resolve(say(HELP));
  if (name === "grants") return listGrants(runtime, threadId);
  return name === "revoke" ? revoke(runtime, threadId, argument) : undefined;
}

async function listGrants(runtime: Runtime, threadId: string): Promise<void> {
  const grants = await runtime.grants(threadId);
  if (grants.length === 0) say(paint("dim", "Nothing is always allowed in this thread."));
  for (const grant of grants) say(`${paint("dim", grant.id.slice(0, SHORT_ID))}  ${describeGrant(grant)}`);
}

async function revoke(runtime: Runtime, threadId: string, prefix: string | undefined): Promise<void> {
  if (prefix === undefined) throw usage("Give an id from /grants, or use /revoke all.");
  const grants = (await runtime.grants(threadId)).filter(({ id }) => prefix === "all" || id.startsWith(prefix));
  if (grants.length === 0) throw usage("This thread has no such grant. /grants lists them.");
  if (grants.length > 1 && prefix !== "all") throw usage(`Several grants begin with "${prefix}". Give more of the id.`);
  for (const grant of grants) {
    await runtime.revokeGrant(grant.id, { by: currentUser() });
    say(`Revoked: ${describeGrant(grant)}`);
  }
}
