import { expect, test } from "vitest";
import { checkAllow, refusalOf, toUrl } from "./address.ts";

const isRefused = (address, allow = [], host = "example.test") =>
  refusalOf({ host, port: 80, address }, allow) !== undefined;

test.each([
  ...["127.0.0.1", "127.255.0.9", "0.0.0.0", "10.1.2.3", "172.16.0.1", "172.31.255.255", "192.168.0.1", "169.254.1.1"],
  ...["100.64.0.1", "198.18.0.1", "192.0.0.8", "224.0.0.1", "240.0.0.1", "255.255.255.255"],
  ...[
    "::",
    "::1",
    "fe80::1",
    "fc00::1",
    "fd12::1",
    "fec0::1",
    "ff02::1",
    "::ffff:10.0.0.1",
    "::ffff:7f00:1",
    "::7f00:1",
  ],
  ...["64:ff9b::a00:1", "2002:7f00:1::1", "2001::1"],
])("%s is not public", (address) => {
  expect(isRefused(address)).toBe(true);
});

test.each(["8.8.8.8", "172.32.0.1", "100.128.0.1", "2606:4700::1", "::ffff:8.8.8.8"])("%s is public", (address) => {
  expect(isRefused(address)).toBe(false);
});

test("an exception is a host, an address or a range, and with a port only that port", () => {
  for (const entry of ["Wiki.internal", "wiki.internal:80", "10.0.0.5", "10.0.0.5:80", "10.0.0.0/24"])
    expect(isRefused("10.0.0.5", [entry], "wiki.internal."), entry).toBe(false);
  for (const entry of ["internal", "wiki.internal:81", "10.0.0.50", "10.0.1.0/24", "::/0"])
    expect(isRefused("10.0.0.5", [entry], "wiki.internal"), entry).toBe(true);
  expect([isRefused("::1", ["::1"]), isRefused("::1", ["[::1]:80"])]).toEqual([false, false]);
  expect(() => checkAllow(["http://wiki.internal"])).toThrow(/The allow option must be a list/);
});

test("other notations of an address are treated alike, and only http and https are accepted", () => {
  for (const host of ["2130706433", "0x7f.1", "0177.0.0.1", "127.1"])
    expect(toUrl(`http://${host}/`).hostname).toBe("127.0.0.1");
  for (const url of ["file:///notes.txt", "data:,a", "example.test", "http://me:pw@example.test"])
    expect(() => toUrl(url)).toThrow();
});
