// Loading, errors, polling, reconnection and the end of a session, for every page.

import { QueryCache, QueryClient, type QueryKey, useQuery } from "@tanstack/preact-query";
import { useEffect, useRef, useState } from "preact/hooks";
import { ApiError } from "../client/index.ts";
import { api, type Me } from "./api.ts";

/** How soon a load that could not reach the server, or a broken live connection, is tried again, in milliseconds. */
const RETRY = 2000;
const ME = ["me"];

/** Whether the server does not know the caller. */
export const isSignedOut = (error: unknown): boolean => error instanceof ApiError && error.status === 401;

/** Whether the same request may succeed later. */
const isTemporary = (error: Error): boolean =>
  !(error instanceof ApiError) || error.status >= 500 || error.status === 429;

/** After a 401 the caller is loaded again. If that fails too, the app shows the sign-in form. */
function checkSession(error: unknown): void {
  if (isSignedOut(error)) void queries.refetchQueries({ queryKey: ME }, { cancelRefetch: false });
}

/** The cache of all that the tab has loaded. */
export const queries = new QueryClient({
  queryCache: new QueryCache({ onError: (error, { queryKey }) => queryKey[0] !== ME[0] && checkSession(error) }),
  // A server on this machine can be reached while the browser is offline. Errors show at once, and `useData` tries again.
  defaultOptions: { queries: { networkMode: "always", retry: false, refetchOnReconnect: true } },
});

/** The state of a load. A value belongs to the present key, and stays if a later load of that key fails. */
export interface Loaded<T> {
  value?: T;
  error?: Error;
  reload(): void;
}

/** The options of `useData`. */
export interface DataOptions<T> {
  /** The milliseconds between loads while the tab is in view. A function gives `false` to stop. */
  every?: number | false | ((value: T | undefined) => number | false);
  enabled?: boolean;
}

/** Loads what `key` names. The key holds everything that `load` depends on. `load` must not resolve to `undefined`. */
export function useData<T>(key: QueryKey, load: () => Promise<T>, { every, enabled }: DataOptions<T> = {}): Loaded<T> {
  const { data, error, isFetching, refetch } = useQuery({
    queryKey: key,
    queryFn: () => load(),
    enabled,
    refetchInterval: ({ state }) =>
      state.error && isTemporary(state.error)
        ? RETRY
        : typeof every === "function"
          ? every(state.data)
          : (every ?? false),
  });
  // The library clears the error while it tries again, which would make the message flicker.
  const failed = useRef<{ key: string; error?: Error }>({ key: "" });
  const name = JSON.stringify(key);
  if (error || !isFetching || failed.current.key !== name) failed.current = { key: name, error: error ?? undefined };
  return { value: data, error: failed.current.error, reload: () => void refetch() };
}

/** The caller and their rights. */
export const useMe = (): Loaded<Me> => useData(ME, () => api.request<Me>("GET", "me"));

/** Loads again what is on the screen, or only what has a key that starts with `key`. */
export const refresh = (key?: QueryKey): Promise<void> => queries.invalidateQueries({ queryKey: key });

/** The state of a button's action. */
export interface Action {
  isBusy: boolean;
  error?: Error;
  /** Does the work, unless other work of this action is under way, then refreshes the screen. Resolves to whether it succeeded. */
  act(work: () => Promise<unknown>): Promise<boolean>;
}

/** Runs a button's action, and tracks whether it is busy or has failed. */
export function useAction(): Action {
  const [state, setState] = useState<{ isBusy: boolean; error?: Error }>({ isBusy: false });
  const isUnderWay = useRef(false);
  async function act(work: () => Promise<unknown>): Promise<boolean> {
    if (isUnderWay.current) return false;
    isUnderWay.current = true;
    setState({ isBusy: true });
    const error = await work().then(
      () => undefined,
      (thrown: Error) => thrown,
    );
    isUnderWay.current = false;
    setState({ isBusy: false, error });
    void refresh();
    return error === undefined;
  }
  return { ...state, act };
}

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

/**
 * Follows the stream that `key` names, on the tab's one live connection, and opens it again after an error. Gives whether it
 * is being followed. Only the tab that was used last has a connection, so a page must also be right by polling alone.
 */
export function useLive<Event>(
  key: QueryKey,
  open: ((signal: AbortSignal) => AsyncIterable<Event>) | undefined,
  onEvent: (event: Event) => void,
): boolean {
  const isLast = useIsLastUsedTab(open !== undefined);
  const [isLive, setIsLive] = useState(false);
  const latest = useRef({ open, onEvent });
  latest.current = { open, onEvent };
  useEffect(() => {
    if (!isLast) return;
    const stop = new AbortController();
    let timer = 0;
    async function follow(): Promise<void> {
      try {
        for await (const event of latest.current.open?.(stop.signal) ?? []) {
          if (stop.signal.aborted) return;
          setIsLive(true);
          latest.current.onEvent(event);
        }
      } catch (error) {
        if (stop.signal.aborted) return;
        checkSession(error);
        if (isTemporary(error as Error)) timer = window.setTimeout(follow, RETRY);
      }
      setIsLive(false);
    }
    void follow();
    return () => {
      stop.abort();
      clearTimeout(timer);
      setIsLive(false);
    };
  }, [isLast, JSON.stringify(key)]);
  return isLive;
}
