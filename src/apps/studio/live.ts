// The tab's one live connection. It only says when to load again, so every page is also right by polling alone.

import type { QueryKey } from "@tanstack/preact-query";
import { useEffect, useState } from "preact/hooks";
import { api } from "./api.ts";
import { checkSession, isTemporary, queries, RETRY } from "./data.ts";

/** The least pause between two loads of one key, in milliseconds. After a slow load it is twice as long as that took. */
const LEAST_PAUSE = 80;

/**
 * A browser opens at most six connections to a server for all of its tabs, so a stream in each tab would block the rest.
 * The tab that was used last tells the others to close theirs.
 */
const tabs = new BroadcastChannel("stepwell-live");

function useIsLastUsedTab(isWanted: boolean): boolean {
  const [isLast, setIsLast] = useState(false);
  useEffect(() => {
    if (!isWanted) return;
    const listening = new AbortController();
    let claimedAt = 0;
    function claim(): void {
      setIsLast(!document.hidden);
      if (document.hidden) return;
      claimedAt = Date.now();
      tabs.postMessage(claimedAt);
    }
    claim();
    for (const type of ["visibilitychange", "focus", "pointerdown", "keydown"])
      addEventListener(type, claim, { signal: listening.signal });
    tabs.addEventListener("message", ({ data }) => data >= claimedAt && setIsLast(false), { signal: listening.signal });
    return () => listening.abort();
  }, [isWanted]);
  return isWanted && isLast;
}

/** By key, whether more has changed since the load that is under way began. */
const reloading = new Map<string, boolean>();

async function reload(queryKey: QueryKey): Promise<void> {
  const name = JSON.stringify(queryKey);
  const isUnderWay = reloading.has(name);
  reloading.set(name, true);
  if (isUnderWay) return;
  while (reloading.get(name)) {
    reloading.set(name, false);
    const began = performance.now();
    await queries.invalidateQueries({ queryKey });
    await new Promise((resolve) => setTimeout(resolve, Math.max(LEAST_PAUSE, 2 * (performance.now() - began))));
  }
  reloading.delete(name);
}

/** Whenever a run of a thread changes, loads again what has a key that starts with `["run", id]` or `["thread", id]`. */
export function useThreadChanges(threadId: string | undefined): void {
  const isLast = useIsLastUsedTab(threadId !== undefined);
  useEffect(() => {
    if (!isLast || threadId === undefined) return;
    const stop = new AbortController();
    let timer = 0;
    async function follow(id: string): Promise<void> {
      try {
        for await (const event of api.threadEvents(id, { signal: stop.signal })) {
          if ("runId" in event) void reload(["run", event.runId]);
          if (["connected", "deleted", "input", "start", "finish"].includes(event.type)) void reload(["thread", id]);
        }
      } catch (error) {
        if (stop.signal.aborted) return;
        checkSession(error);
        if (isTemporary(error as Error)) timer = window.setTimeout(follow, RETRY, id);
      }
    }
    void follow(threadId);
    return () => {
      stop.abort();
      clearTimeout(timer);
    };
  }, [isLast, threadId]);
}
