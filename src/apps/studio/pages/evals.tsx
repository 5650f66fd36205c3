import "./evals.css";
import { EVAL } from "../../../features/evals/name.ts";
import type { Digest } from "../../../features/evals/report.ts";
import { describeErrors, tablesOf } from "../../../features/evals/reports/tables.ts";
import { counted } from "../../../util/format.ts";
import type { RunItem } from "../../server/session.ts";
import { linkTo, setQuery, useAddress } from "../address.ts";
import { api } from "../api.ts";
import { Pager, SearchBox, usePaged } from "../components/list.tsx";
import { Await, Empty, Status, Table } from "../components/states.tsx";
import { useData } from "../data.ts";
import { ago, displayText } from "../format.ts";

/** How many cases are listed at first, and how many more at each step. */
const CASES = 100;

export function EvalsPage() {
  const { search, compare } = useAddress().query;
  const evals = usePaged(
    ["evals", search],
    (page) => api.request<RunItem[]>("GET", "evals", { query: { search, ...page } }),
    { size: 10, every: 5000 },
  );
  const latest = evals.value?.find(({ status }) => status === "done");
  const ids = (compare ?? latest?.id ?? "").split(",").filter(Boolean);
  // A lone comma says that none is chosen.
  const toggle = (id: string) =>
    setQuery({ compare: (ids.includes(id) ? ids.filter((other) => other !== id) : [...ids, id]).join() || "," });
  return (
    <div class="stack">
      <h1>Evals</h1>
      <div class="filters">
        <SearchBox hint="Search names, cases and reasons" />
      </div>
      <Await loaded={evals}>
        {(all) =>
          all.length === 0 ? (
            <Empty title={search ? "No matching evals" : "No evals yet"}>
              Run <code>stepwell eval cases.csv</code> on this store, and its results appear here.
            </Empty>
          ) : (
            <Table label="Evals" head={["Compare", "Status", "Size", "Started"]} numbersFrom={3}>
              {all.map(({ id, agent, status, displayStatus, title, createdAt }) => (
                <tr key={id}>
                  <td>
                    <label class="tick">
                      <input
                        type="checkbox"
                        checked={ids.includes(id)}
                        disabled={status !== "done"}
                        onChange={() => toggle(id)}
                      />{" "}
                      {displayText(agent.slice(0, -EVAL.length))} <code class="soft">{id.slice(0, 6)}</code>
                    </label>
                  </td>
                  <td>
                    <Status
                      of={status === "done" ? "finished" : displayStatus}
                      tone={status === "done" ? "plain" : displayStatus}
                    />
                  </td>
                  <td class="soft">{title}</td>
                  <td class="number soft">{ago(createdAt)}</td>
                </tr>
              ))}
            </Table>
          )
        }
      </Await>
      <Pager of={evals} />
      {ids.length > 0 && <SideBySide ids={ids} />}
    </div>
  );
}

/** The variants of several evals as those of one. A paired test belongs to its own eval, and so is only shown for one. */
async function merged(ids: string[]): Promise<Digest> {
  const runs = await Promise.all(ids.map((id) => api.get<Digest>(id)));
  const digests = runs.flatMap(({ id, output }) => (output?.summaries ? { id, ...output } : []));
  if (digests.length === 1) return digests[0] as Digest;
  const renamed = <T extends { variant: string }>(id: string, item: T) => ({
    ...item,
    variant: `${id.slice(0, 6)} ${item.variant}`,
    comparison: undefined,
  });
  return {
    trials: digests.every(({ trials }) => trials === digests[0]?.trials) ? (digests[0]?.trials ?? 1) : 1,
    summaries: digests.flatMap(({ id, summaries }) => summaries.map((summary) => renamed(id, summary))),
    results: digests.flatMap(({ id, results }) => results.map((result) => renamed(id, result))),
  };
}

function SideBySide({ ids }: { ids: string[] }) {
  return (
    <Await loaded={useData(["digest", ids], () => merged(ids))}>
      {(digest) => (
        <div class="even stack">
          <Errors {...digest} />
          {tablesOf(digest).map(([head = [], ...rows]) => (
            <Table key={head[0]} label={String(head[0])} head={head} scrolls>
              {rows.map(([label, ...cells]) => (
                <tr key={label}>
                  <th scope="row">{label}</th>
                  {cells.map((cell, index) => (
                    <td key={index}>{cell}</td>
                  ))}
                </tr>
              ))}
            </Table>
          ))}
          <Cases {...digest} />
        </div>
      )}
    </Await>
  );
}

function Errors({ results }: Digest) {
  const { length } = results.filter(({ outcome }) => outcome === "error");
  if (length === 0) return null;
  return <p class="notice">{describeErrors(length)} An eval with errors cannot pass, or be a baseline.</p>;
}

/** The cases that some variant has not passed every time. */
function Cases({ summaries, results }: Digest) {
  const shown = Number(useAddress().query.cases) || CASES;
  const ids = [...new Set(results.flatMap((result) => (result.outcome === "pass" ? [] : result.case)))];
  const byCase = Map.groupBy(results, (result) => result.case);
  if (ids.length === 0) return null;
  return (
    <>
      <Table
        label="Cases with failures or errors"
        head={["Cases with failures or errors", ...summaries.map(({ variant }) => variant)]}
      >
        {ids.slice(0, shown).map((id) => (
          <tr key={id}>
            <th scope="row">{displayText(id)}</th>
            {summaries.map(({ variant }) => {
              const all = byCase.get(id)?.filter((result) => result.variant === variant) ?? [];
              const errors = all.filter(({ outcome }) => outcome === "error");
              const tries = all.filter(({ outcome }) => outcome !== "error");
              const failures = tries.filter(({ outcome }) => outcome !== "pass");
              const [{ reason, runId } = { reason: "", runId: "" }] = [...failures, ...errors];
              return (
                <td key={variant}>
                  {tries.length > 0 && (
                    <b class={failures.length > 0 ? "bad" : "good"}>
                      {tries.length - failures.length} of {tries.length}
                    </b>
                  )}{" "}
                  {errors.length > 0 && <span class="status">{counted(errors.length, "error")}</span>}{" "}
                  {runId ? <a href={linkTo("runs", runId)}>{displayText(reason)}</a> : displayText(reason)}
                </td>
              );
            })}
          </tr>
        ))}
      </Table>
      {ids.length > shown && (
        <div class="buttons">
          <button type="button" onClick={() => setQuery({ cases: String(shown + CASES) }, { replace: true })}>
            Show more of the {counted(ids.length, "case")}
          </button>
        </div>
      )}
    </>
  );
}
