// The search, filters and pages of a list. Their state is in the address.

import type { QueryKey } from "@tanstack/preact-query";
import { useEffect, useRef } from "preact/hooks";
import { cutPage } from "../../../util/pages.ts";
import { linkWith, setQuery, useAddress } from "../address.ts";
import type { Me } from "../api.ts";
import { type DataOptions, type Loaded, useAgents, useData } from "../data.ts";

/** How long after the last key a search starts, in milliseconds. */
const TYPING_PAUSE = 250;

/** A text in the query, under `name`. Changing it goes back to the first page. */
export function SearchBox({
  name = "search",
  label = "Search",
  hint,
}: {
  name?: string;
  label?: string;
  hint?: string;
}) {
  const value = useAddress().query[name] ?? "";
  const input = useRef<HTMLInputElement>(null);
  const timer = useRef(0);
  const sent = useRef<string | undefined>(undefined);
  useEffect(() => {
    // The box's own change must not overwrite what has been typed since.
    if (input.current && value !== sent.current) input.current.value = value;
    sent.current = undefined;
  }, [value]);
  useEffect(() => () => clearTimeout(timer.current), []);
  function search(): void {
    clearTimeout(timer.current);
    const next = input.current?.value.trim() ?? "";
    if (next === value) return;
    sent.current = next;
    // A search is one step in the history, however many pauses it was typed with.
    setQuery({ [name]: next, after: undefined }, { replace: value !== "" && next !== "" });
  }
  return (
    <input
      ref={input}
      type="search"
      aria-label={label}
      placeholder={hint ?? label}
      maxLength={name === "search" ? 500 : 200}
      class={name === "search" ? "search" : "search short"}
      onInput={() => {
        clearTimeout(timer.current);
        timer.current = window.setTimeout(search, TYPING_PAUSE);
      }}
      onKeyDown={({ key }) => key === "Enter" && search()}
    />
  );
}

interface FilterProps {
  name: string;
  label: string;
  /** The text of the choice that leaves the filter out. */
  any: string;
  /** The values, or each value's text. */
  choices: readonly string[] | Record<string, string> | undefined;
}

/** A choice in the query, under `name`. Changing it goes back to the first page. */
export function Filter({ name, label, any, choices = [] }: FilterProps) {
  const value = useAddress().query[name] ?? "";
  const texts = new Map<string, string>(
    Array.isArray(choices) ? choices.map((choice) => [choice, choice]) : Object.entries(choices),
  );
  if (value && !texts.has(value)) texts.set(value, value);
  return (
    <select
      aria-label={label}
      value={value}
      onChange={({ currentTarget }) => setQuery({ [name]: currentTarget.value, after: undefined })}
    >
      <option value="">{any}</option>
      {[...texts].map(([choice, text]) => (
        <option key={choice} value={choice}>
          {text}
        </option>
      ))}
    </select>
  );
}

/** The choices of a filter by `origin`. */
export const ORIGINS = { live: "Live use", fork: "Forks", eval: "Evals" };

/** The query's `agent`, if the server has several. */
export function AgentFilter() {
  const names = useAgents().value?.map(({ name }) => name) ?? [];
  const isShown = useAddress().query.agent !== undefined || names.length > 1;
  return isShown ? <Filter name="agent" label="Agent" any="Any agent" choices={names} /> : null;
}

/** The query's `tenantId`, for an admin of every tenant. */
export const TenantFilter = ({ me }: { me: Me }) =>
  me.admin && me.tenantId === undefined ? <SearchBox name="tenantId" label="Tenant" hint="Any tenant" /> : null;

/** One page of a list, and the links to those beside it. */
export interface Paged<T> extends Loaded<T[]> {
  previous?: string;
  next?: string;
}

/** Loads the page of a list that the query's `after` names. That holds the cursor of each page so far. */
export function usePaged<T>(
  key: QueryKey,
  load: (page: { limit: number; after?: string }) => Promise<T[]>,
  {
    size = 50,
    keepsEmptyPage = false,
    cursorOf = (item) => (item as { id: string }).id,
    ...options
  }: DataOptions<T[]> & { size?: number; keepsEmptyPage?: boolean; cursorOf?(item: T): string } = {},
): Paged<T> {
  const cursors = new URLSearchParams(useAddress().query.after).getAll("_");
  const after = cursors.at(-1);
  // One row more says whether there is another page.
  const loaded = useData([...key, after], () => load({ limit: size + 1, after }), options);
  const linkAfter = (list: string[]) =>
    linkWith({ after: `${new URLSearchParams(list.map((cursor) => ["_", cursor]))}` });
  const value = loaded.value && cutPage(loaded.value, size, cursorOf);
  const last = (loaded.value?.length ?? 0) > size ? value?.at(-1) : undefined;
  const previous = after === undefined ? undefined : linkAfter(cursors.slice(0, -1));
  // A later page is also empty once its cursor's row is deleted, which says nothing about the list.
  const back = value?.length === 0 && !keepsEmptyPage ? previous : undefined;
  useEffect(() => void (back && location.replace(back)), [back]);
  return {
    ...loaded,
    value: back ? undefined : value,
    previous,
    next: last === undefined ? undefined : linkAfter([...cursors, cursorOf(last)]),
  };
}

/** The links to the page before and the page after. */
export function Pager({ of: { previous, next } }: { of: Pick<Paged<unknown>, "previous" | "next"> }) {
  if (!previous && !next) return null;
  const link = (text: string, href?: string) =>
    href && (
      <a class="button" href={href} onClick={() => scrollTo(0, 0)}>
        {text}
      </a>
    );
  return (
    <div class="buttons">
      {link("Previous page", previous)}
      {link("Next page", next)}
    </div>
  );
}
