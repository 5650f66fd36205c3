import "./budgets.css";
import type { BudgetUsage } from "../../../index.ts";
import type { TenantSpending } from "../../server/routes/spending.ts";
import { linkTo, useAddress } from "../address.ts";
import { api, type Me } from "../api.ts";
import { Pager, SearchBox, usePaged } from "../components/list.tsx";
import { Await, Empty, Table } from "../components/states.tsx";
import { dateTime, describeCost, displayText, dollars, number } from "../format.ts";

export function BudgetsPage({ me }: { me: Me }) {
  const { search, userId } = useAddress().query;
  const filter = { search, userId };
  const tenants = usePaged(
    ["budgets", filter],
    (page) => api.request<TenantSpending[]>("GET", "spending/tenants", { query: { ...filter, ...page } }),
    { size: 25, every: 10_000 },
  );
  return (
    <>
      <h1>Budgets</h1>
      <div class="filters">
        {me.tenantId === undefined && <SearchBox hint="Search tenants" />}
        <SearchBox name="userId" label="User" hint="With a user" />
      </div>
      <Await loaded={tenants}>
        {(page) =>
          page.length === 0 ? (
            <Empty title={search ? "No matching tenants" : "No tenant has spent anything"}>
              Tenants appear here with what they have spent in the last 30 days, and with their budgets.
            </Empty>
          ) : (
            <Table label="Tenants" head={["Tenant", "Budgets", "Tokens", "30 days"]} numbersFrom={2}>
              {page.map(({ id, tenantId, budgets, problem, inputTokens, outputTokens, usd, unpriced }) => (
                <tr key={id}>
                  <th scope="row">
                    {tenantId === undefined ? (
                      "No tenant"
                    ) : (
                      <a href={linkTo("spending", { tenantId })}>{displayText(tenantId)}</a>
                    )}
                  </th>
                  <td class="wide">
                    {budgets.map((budget, index) => (
                      <Budget key={index} {...{ budget }} />
                    ))}
                    {budgets.length === 0 && (
                      <span class={problem ? "bad" : "soft"}>{displayText(problem ?? "None")}</span>
                    )}
                  </td>
                  <td class="number">{number(inputTokens + outputTokens)}</td>
                  <td class="number">{describeCost({ usd: unpriced > 0 ? null : usd, knownUsd: usd })}</td>
                </tr>
              ))}
            </Table>
          )
        }
      </Await>
      <Pager of={tenants} />
    </>
  );
}

function Budget({ budget: { key, usd, used, reserved, per, scope, resetsAt } }: { budget: BudgetUsage }) {
  // JSON has no Infinity.
  const hasLimit = Number.isFinite(usd);
  const name = `${displayText(key)}${scope === "store" ? " (shared)" : ""}`;
  return (
    <div class="budget">
      <b>{name}</b>: {dollars(used)} {hasLimit && `of ${dollars(usd)} `}
      {per === "day" ? "today" : "this month"}
      {reserved > 0 && `, and ${dollars(reserved)} reserved`}
      {hasLimit && (
        <meter aria-label={`Used of the budget ${name}`} value={used} max={usd} high={0.8 * usd} optimum={0} />
      )}
      <small class="soft">Resets on {dateTime(resetsAt)}</small>
    </div>
  );
}
