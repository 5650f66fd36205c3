import { hash } from "../journal/text.ts";

/** The longest name that every provider takes. */
const LONGEST = 63;

/** The name under which a model knows a server's tool. It depends on those two alone, and no other pair has it. */
export function nameFor(server: string, tool: string): string {
  const plain = `${server}__${tool}`;
  const clean = plain.replace(/[^\w-]/g, "_").replace(/^(?![A-Za-z_])/, "_");
  const isExact = clean === plain && plain.length <= LONGEST && plain.indexOf("__") === plain.lastIndexOf("__");
  return isExact ? plain : `${clean.slice(0, LONGEST - 9)}_${hash(JSON.stringify([server, tool]), 8)}`;
}
