import { isLoopback } from "../http/access.ts";
import { type Flags, usage } from "./flags.ts";

/** Where to serve, and the token to ask for. Any address but loopback needs one, unless the server `isGuarded` otherwise. */
export function addressOf(
  { port, host = "127.0.0.1" }: Flags,
  isGuarded = false,
): { port: number | undefined; host: string; token: string | undefined } {
  const token = process.env.STEPWELL_TOKEN?.trim();
  if (port !== undefined && !(/^\d{1,5}$/.test(port) && Number(port) < 65_536))
    throw usage(`--port takes a number up to 65535, not "${port}".`);
  if (!isLoopback(host) && !token && !isGuarded)
    throw usage(`Anyone could use it at ${host}. Set STEPWELL_TOKEN to the bearer token that they must send.`);
  return { port: port === undefined ? undefined : Number(port), host, token };
}
