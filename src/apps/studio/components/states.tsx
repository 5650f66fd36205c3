import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import type { Loaded } from "../data.ts";
import { displayText } from "../format.ts";

export const Status = ({ of, tone = of }: { of: string; tone?: string }) => (
  <span class={`status is-${tone}`}>{of}</span>
);

export function Empty({ title, children }: { title: string; children?: ComponentChildren }) {
  return (
    <div class="empty">
      <h2>{title}</h2>
      <p>{children}</p>
    </div>
  );
}

export function Failure({ error, retry }: { error: Error | undefined; retry?(): void }) {
  if (!error) return null;
  return (
    <p role="alert" class="notice bad">
      {error instanceof TypeError ? "The server cannot be reached. Is it still running?" : displayText(error.message)}{" "}
      {retry && (
        <button type="button" onClick={retry}>
          Try again
        </button>
      )}
    </p>
  );
}

/** Shows what has been loaded, with the error of a later try above it. */
export function Await<T>({ loaded, children }: { loaded: Loaded<T>; children(value: T): ComponentChildren }) {
  return (
    <>
      <Failure error={loaded.error} retry={loaded.reload} />
      {loaded.value === undefined ? !loaded.error && <p class="soft">Loading…</p> : children(loaded.value)}
    </>
  );
}

export function Figures({ of }: { of: Record<string, string | false | undefined> }) {
  const given = Object.entries(of).filter(([, value]) => value);
  return (
    <dl class="figures">
      {given.map(([label, value]) => (
        <div key={label}>
          <dt>{label}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

/** A table. On a phone its rows are stacked or, with `scrolls`, it scrolls sideways. The columns from `numbersFrom` on are set to the right. */
export function Table({
  label,
  head,
  numbersFrom = 99,
  scrolls,
  children,
}: {
  label: string;
  head: string[];
  numbersFrom?: number;
  scrolls?: boolean;
  children: ComponentChildren;
}) {
  const body = useRef<HTMLTableSectionElement>(null);
  useLayoutEffect(() => {
    for (const { cells } of body.current?.rows ?? [])
      for (const cell of cells)
        if (head[cell.cellIndex] && cell.colSpan === 1) cell.dataset.label = head[cell.cellIndex];
  });
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: what scrolls has to be within reach of the keyboard
    <section class={scrolls ? "card table" : "card table stacked"} aria-label={label} tabIndex={0}>
      <table>
        <thead>
          <tr>
            {head.map((name, index) => (
              <th key={index} scope="col" class={index >= numbersFrom ? "number" : undefined}>
                {name || <span class="unseen">More</span>}
              </th>
            ))}
          </tr>
        </thead>
        <tbody ref={body}>{children}</tbody>
      </table>
    </section>
  );
}
