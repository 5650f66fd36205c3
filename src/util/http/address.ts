import type { LookupAddress } from "node:dns";
import { lookup } from "node:dns/promises";
import type { LookupFunction } from "node:net";
import ipaddr from "ipaddr.js";
import { invalidOption, ToolError } from "../errors.ts";

/** Where a connection would go. `host` is as in the URL, and `address` is what that resolves to. */
export interface Destination {
  host: string;
  port: number;
  address: string;
}

const GLOBAL_V6 = ipaddr.parseCIDR("2000::/3");
const ENTRY = /^(\[[^\]]+\]|[\w.-]+)(?::(\d{1,5}))?$/;
const bare = (host: string) => host.replace(/^\[|\]$|\.$/g, "").toLowerCase();

/** Refuses a list of exceptions that would quietly allow nothing. */
export function checkAllow(allow: readonly string[]): void {
  const isEntry = (entry: unknown) =>
    typeof entry === "string" && (ipaddr.isValidCIDR(entry) || ipaddr.IPv6.isValid(entry) || ENTRY.test(entry));
  if (!Array.isArray(allow) || !allow.every(isEntry))
    throw invalidOption(
      'The allow option must be a list such as ["wiki.internal", "127.0.0.1:3000", "10.1.0.0/16"].',
      allow,
    );
}

/** Why a destination is refused, if it is: anything but a public address has to be listed in `allow`. */
export function refusalOf({ host, port, address }: Destination, allow: readonly string[]): string | undefined {
  // This also turns an IPv4 address that is written as IPv6 back into itself.
  const ip = ipaddr.process(address);
  const isWithin = (range: ReturnType<typeof ipaddr.parseCIDR>) => range[0].kind() === ip.kind() && ip.match(range);
  const range = ip.range() === "unicast" && ip.kind() === "ipv6" && !isWithin(GLOBAL_V6) ? "reserved" : ip.range();
  const isAllowed = allow.some((entry) => {
    if (ipaddr.isValidCIDR(entry)) return isWithin(ipaddr.parseCIDR(entry));
    const [, name = entry, only] = ENTRY.exec(entry) ?? [];
    const isSame = ipaddr.isValid(bare(name))
      ? String(ipaddr.process(bare(name))) === String(ip)
      : bare(name) === bare(host);
    return isSame && (only === undefined || Number(only) === port);
  });
  const kind = range.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`);
  return range === "unicast" || isAllowed ? undefined : `${host} is not a public address (${kind}), so it is refused.`;
}

/** Resolves a host and checks every answer. A connection made with the result goes to those very addresses. */
export async function pinnedLookup(host: string, port: number, allow: readonly string[]): Promise<LookupFunction> {
  const addresses = await lookup(bare(host), { all: true }).catch(() => {
    throw new ToolError(`The host ${host} was not found.`);
  });
  for (const { address } of addresses) {
    const refusal = refusalOf({ host, port, address }, allow);
    if (refusal) throw new ToolError(refusal, { code: "address_refused" });
  }
  const [first] = addresses as [LookupAddress];
  return (_, { all }, callback) => (all ? callback(null, addresses) : callback(null, first.address, first.family));
}

/** A web address that a tool may open. */
export function toUrl(text: string, base?: URL): URL {
  const url = URL.canParse(text, base?.href) ? new URL(text, base) : undefined;
  if (!url || !/^https?:$/.test(url.protocol)) throw new ToolError("A URL starts with http:// or https://.");
  if (url.username || url.password) throw new ToolError("A URL cannot hold a user or a password.");
  return url;
}

/** The port that a URL means. */
export const portOf = ({ port, protocol }: URL): number => Number(port) || (protocol === "https:" ? 443 : 80);
