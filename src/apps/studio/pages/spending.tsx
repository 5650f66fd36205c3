import { useState } from "preact/hooks";
import type { SpendingRow } from "../../../core/journal/spending.ts";
import { api } from "../api.ts";
import { StackedBars } from "../components/stacked-bars.tsx";
import { Await, Empty, Figures, Table } from "../components/states.tsx";
import { useData } from "../data.ts";
import { describeCost, dollars, number } from "../format.ts";

const DAY = 86_400_000;
const MAX_SERIES = 5;

const total = (rows: SpendingRow[], of: (row: SpendingRow) => number) => rows.reduce((sum, row) => sum + of(row), 0);
const tokensOf = ({ inputTokens, outputTokens }: SpendingRow) => inputTokens + outputTokens;
const costOf = (rows: SpendingRow[]) => {
  const [usd, isPartial] = [total(rows, (row) => row.usd), rows.some(({ unpriced }) => unpriced > 0)];
  return describeCost({ usd: isPartial ? null : usd, knownUsd: usd });
};

export function SpendingPage() {
  const [[days, setDays], [by, setBy]] = [useState(30), useState<"agent" | "model">("agent")];
  const spent = useData(["spending", days], () => api.request<SpendingRow[]>("GET", "spending", { query: { days } }));
  return (
    <div class="stack">
      <div class="title">
        <h1>Spending</h1>
        <select aria-label="Split the days" onChange={({ currentTarget }) => setBy(currentTarget.value as "agent")}>
          <option value="agent">By agent</option>
          <option value="model">By model</option>
        </select>
        <select aria-label="Period" value={days} onChange={({ currentTarget }) => setDays(Number(currentTarget.value))}>
          {[7, 30, 90].map((count) => (
            <option key={count} value={count}>
              Last {count} days
            </option>
          ))}
        </select>
      </div>
      <Await loaded={spent}>
        {(rows) =>
          rows.length === 0 ? (
            <Empty title="Nothing was spent">A run counts here once it has paused or ended.</Empty>
          ) : (
            <>
              <Figures
                of={{
                  Cost: costOf(rows),
                  "Tokens in": number(total(rows, (row) => row.inputTokens)),
                  "Tokens out": number(total(rows, (row) => row.outputTokens)),
                }}
              />
              {rows.some(({ unpriced }) => unpriced > 0) && (
                <p class="soft">
                  Some runs have no known cost, as their model has no price or reported no usage. They are in the tokens
                  only.
                </p>
              )}
              <Days rows={rows} days={days} by={by} />
              <div class="pair">
                <Totals rows={rows} by="agent" />
                <Totals rows={rows} by="model" />
              </div>
              <Totals rows={rows} by="day" />
            </>
          )
        }
      </Await>
    </div>
  );
}

function Days({ rows, days, by }: { rows: SpendingRow[]; days: number; by: "agent" | "model" }) {
  const isPriced = rows.some(({ usd }) => usd > 0);
  const size = isPriced ? (row: SpendingRow) => row.usd : tokensOf;
  const ranked = [...Map.groupBy(rows, (row) => row[by])]
    .sort(([, a], [, b]) => total(b, size) - total(a, size))
    .map(([name]) => name);
  const series = ranked.length > MAX_SERIES ? [...ranked.slice(0, MAX_SERIES - 1), "others"] : ranked;
  const bars = Array.from({ length: days }, (_, index) => {
    const day = new Date(Date.now() - (days - 1 - index) * DAY).toISOString().slice(0, 10);
    const own = rows.filter((row) => row.day === day);
    return {
      label: day.slice(5),
      values: series.map((_, at) =>
        total(
          own.filter((row) => Math.min(ranked.indexOf(row[by]), series.length - 1) === at),
          size,
        ),
      ),
    };
  });
  return (
    <StackedBars
      title={`${isPriced ? "Cost" : "Tokens"} for each day (UTC)`}
      series={series}
      bars={bars}
      format={isPriced ? dollars : number}
    />
  );
}

function Totals({ rows, by }: { rows: SpendingRow[]; by: "agent" | "model" | "day" }) {
  const groups = [...Map.groupBy(rows, (row) => row[by])];
  return (
    <Table label={`By ${by}`} head={[`By ${by}`, "Tokens", "Cost"]} numbersFrom={1}>
      {groups.map(([name, own]) => (
        <tr key={name}>
          <th scope="row">{name}</th>
          <td class="number">{number(total(own, tokensOf))}</td>
          <td class="number">{costOf(own)}</td>
        </tr>
      ))}
    </Table>
  );
}
