import type { SpendingRow } from "../../../core/journal/spending.ts";
import { useAddress } from "../address.ts";
import { api, type Me } from "../api.ts";
import { Filter, ORIGINS, TenantFilter } from "../components/list.tsx";
import { StackedBars } from "../components/stacked-bars.tsx";
import { Await, Empty, Figures, Table } from "../components/states.tsx";
import { useData } from "../data.ts";
import { describeCost, displayText, dollars, number } from "../format.ts";

const DAY = 86_400_000;
const MAX_SERIES = 5;

const total = (rows: SpendingRow[], of: (row: SpendingRow) => number) => rows.reduce((sum, row) => sum + of(row), 0);
const tokensOf = ({ inputTokens, outputTokens }: SpendingRow) => inputTokens + outputTokens;
const costOf = (rows: SpendingRow[]) => {
  const [usd, isPartial] = [total(rows, (row) => row.usd), rows.some(({ unpriced }) => unpriced > 0)];
  return describeCost({ usd: isPartial ? null : usd, knownUsd: usd });
};

/** The name of a row's group, for each way to group rows. */
const GROUPS = {
  agent: ({ agent, subAgent }: SpendingRow) => displayText(subAgent === undefined ? agent : `${agent} › ${subAgent}`),
  model: ({ model }: SpendingRow) => displayText(model),
  day: ({ day }: SpendingRow) => day,
};

export function SpendingPage({ me }: { me: Me }) {
  const { query } = useAddress();
  const [days, by] = [Number(query.days ?? 30), query.by === "model" ? ("model" as const) : ("agent" as const)];
  const filter = {
    days,
    tenantId: query.tenantId,
    origin: query.origin === "all" ? undefined : (query.origin ?? "live"),
  };
  const spent = useData(["spending", filter], () => api.request<SpendingRow[]>("GET", "spending", { query: filter }));
  return (
    <div class="stack">
      <h1>Spending</h1>
      <div class="filters">
        <Filter
          name="origin"
          label="Origin"
          any={ORIGINS.live}
          choices={{ fork: ORIGINS.fork, eval: "Failed trials of evals", all: "Everything" }}
        />
        <Filter name="by" label="Split the days" any="By agent" choices={{ model: "By model" }} />
        <Filter name="days" label="Period" any="Last 30 days" choices={{ 7: "Last 7 days", 90: "Last 90 days" }} />
        <TenantFilter me={me} />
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
                  Some requests have no known cost, as their model has no price or reported no usage. The cost leaves
                  them out.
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
  const ranked = [...Map.groupBy(rows, GROUPS[by])]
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
          own.filter((row) => Math.min(ranked.indexOf(GROUPS[by](row)), series.length - 1) === at),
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
  const groups = [...Map.groupBy(rows, GROUPS[by])];
  return (
    <Table label={`By ${by}`} head={[`By ${by}`, "Tokens", "Cost"]} numbersFrom={1} scrolls>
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
