// Loading, errors, polling and the end of a session, for every page.

import { QueryCache, QueryClient, type QueryKey, useQuery } from "@tanstack/preact-query";
import { useEffect, useRef, useState } from "preact/hooks";
import { ApiError } from "../client/index.ts";
import type { AgentInfo } from "../server/routes/inspect.ts";
import { api, type Me } from "./api.ts";

/** How soon a load that could not reach the server, or a broken live connection, is tried again, in milliseconds. */
export const RETRY = 2000;
const ME = ["me"];

/** Whether the server does not know the caller. */
export const isSignedOut = (error: unknown): boolean => error instanceof ApiError && error.status === 401;

/** Whether the same request may succeed later. */
export const isTemporary = (error: Error): boolean =>
  !(error instanceof ApiError) || error.status >= 500 || error.status === 429;

const isGone = (error: unknown) => error instanceof ApiError && [403, 404].includes(error.status);

/** After a 401 the caller is loaded again. If that fails too, the app shows the sign-in form. */
export function checkSession(error: unknown): void {
  if (isSignedOut(error)) void queries.refetchQueries({ queryKey: ME }, { cancelRefetch: false });
}

/** The cache of all that the tab has loaded. */
export const queries = new QueryClient({
  queryCache: new QueryCache({ onError: (error, { queryKey }) => queryKey[0] !== ME[0] && checkSession(error) }),
  // A server on this machine can be reached while the browser is offline. Errors show at once, and `useData` tries again.
  defaultOptions: { queries: { networkMode: "always", retry: false, refetchOnReconnect: true } },
});

/** The state of a load. A value belongs to the present key, and stays if a later load of that key fails, unless it is gone. */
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
  /** Whether a value needs no loading again, by polling or when the tab comes back into view. */
  isCurrent?(value: T): boolean;
}

/** Loads what `key` names. The key holds everything that `load` depends on. `load` must not resolve to `undefined`. */
export function useData<T>(key: QueryKey, load: () => Promise<T>, options: DataOptions<T> = {}): Loaded<T> {
  const { every = false, enabled, isCurrent } = options;
  const needsNoLoad = (value: T | undefined) => value !== undefined && isCurrent?.(value) === true;
  const { data, error, isFetching, refetch } = useQuery({
    queryKey: key,
    queryFn: () => load(),
    enabled,
    staleTime: ({ state }) => (needsNoLoad(state.data) ? Infinity : 0),
    refetchInterval({ state }) {
      if (state.error) return isTemporary(state.error) && RETRY;
      return !needsNoLoad(state.data) && (typeof every === "function" ? every(state.data) : every);
    },
  });
  const isOutdated = data !== undefined && isCurrent?.(data) === false;
  useEffect(() => void (isOutdated && refetch({ cancelRefetch: false })), [isOutdated]);
  // The library clears the error while it tries again, which would make the message flicker.
  const failed = useRef<{ key: string; error?: Error }>({ key: "" });
  const name = JSON.stringify(key);
  if (error || !isFetching || failed.current.key !== name) failed.current = { key: name, error: error ?? undefined };
  return {
    value: isGone(failed.current.error) ? undefined : data,
    error: failed.current.error,
    reload: () => void refetch(),
  };
}

/** The caller and their rights. */
export const useMe = (): Loaded<Me> => useData(ME, () => api.request<Me>("GET", "me"));

/** The server's agents. */
export const useAgents = (): Loaded<AgentInfo[]> => useData(["agents"], api.agents);

/** Loads what `key` names unless the tab has it, so that `useData` has it at once. That also reports an error. */
export const preload = (key: QueryKey, load: () => Promise<unknown>): Promise<unknown> =>
  queries.ensureQueryData({ queryKey: key, queryFn: load }).catch(() => {});

/** Loads again what is on the screen, or only what has a key that starts with `key`. */
const refresh = (key?: QueryKey): Promise<void> => queries.invalidateQueries({ queryKey: key });

/** The state of a button's action. */
export interface Action {
  isBusy: boolean;
  error?: Error;
  /** Does the work, unless other work of this action is under way, then refreshes the screen. Resolves to whether it succeeded. */
  act(work: () => Promise<unknown>): Promise<boolean>;
}

/** Runs a button's action, and tracks whether it is busy or has failed. It is busy until the screen shows the result, unless told otherwise. */
export function useAction({ awaitsRefresh = true } = {}): Action {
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
    const refreshed = refresh();
    if (awaitsRefresh && !error) await refreshed;
    isUnderWay.current = false;
    setState({ isBusy: false, error });
    return error === undefined;
  }
  return { ...state, act };
}
