// The address after `#` holds the page, and every search, filter and selection on it, so that Back and a shared link restore them.

import { useEffect, useState } from "preact/hooks";

type Query = Record<string, string | undefined>;

/** `#/runs/abc?span=2` has the path `["runs", "abc"]` and the query `{ span: "2" }`. */
export interface Address {
  path: string[];
  query: Query;
}

function currentAddress(): Address {
  const [path = "", search] = location.hash.slice(2).split(/\?(.*)/s);
  const query = Object.fromEntries(new URLSearchParams(search));
  try {
    return { path: path.split("/").map(decodeURIComponent), query };
  } catch {
    return { path: [], query };
  }
}

/** The address, read again whenever it changes. */
export function useAddress(): Address {
  const [, setHash] = useState(location.hash);
  useEffect(() => {
    const follow = () => setHash(location.hash);
    follow();
    addEventListener("hashchange", follow);
    return () => removeEventListener("hashchange", follow);
  }, []);
  return currentAddress();
}

/** The link to a page: `linkTo("runs", id)`, or `linkTo("runs", { status: "failed" })`. Empty values are left out. */
export function linkTo(...parts: (string | Query)[]): string {
  const path = parts.filter((part) => typeof part === "string").map(encodeURIComponent);
  const query: Query = Object.assign({}, ...parts.filter((part) => typeof part !== "string"));
  const search = new URLSearchParams(Object.entries(query).flatMap(([name, value]) => (value ? [[name, value]] : [])));
  return `#/${path.join("/")}${search.size > 0 ? `?${search}` : ""}`;
}

/** The link to this page with some of its query changed. */
export function linkWith(changes: Query): string {
  const { path, query } = currentAddress();
  return linkTo(...path, query, changes);
}

/** Changes some of the query. With `replace`, Back skips the state before. */
export function setQuery(changes: Query, { replace = false } = {}): void {
  location[replace ? "replace" : "assign"](linkWith(changes));
}
