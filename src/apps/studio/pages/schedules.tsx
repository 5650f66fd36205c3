import type { Schedule } from "../../../index.ts";
import { linkTo, useAddress } from "../address.ts";
import { api, type Me } from "../api.ts";
import { AgentFilter, Pager, SearchBox, TenantFilter, usePaged } from "../components/list.tsx";
import { Await, Empty, Failure, Table } from "../components/states.tsx";
import { useAction } from "../data.ts";
import { dateTime, displayText, ownerLabel } from "../format.ts";

export function SchedulesPage({ me }: { me: Me }) {
  const { search, agent, tenantId } = useAddress().query;
  const filter = { search, agent, tenantId };
  const schedules = usePaged(["schedules", filter], (page) => api.schedules({ ...filter, ...page }), { every: 5000 });
  const { isBusy, error, act } = useAction();
  const remove = ({ id, tenantId, input }: Schedule) =>
    confirm(`Remove this schedule?\n\n${displayText(input).slice(0, 300)}`) &&
    act(() => api.request("DELETE", `schedules/${encodeURIComponent(id)}`, { query: { tenantId } }));
  return (
    <>
      <h1>Schedules</h1>
      <div class="filters">
        <SearchBox hint="Search ids, inputs and users" />
        <AgentFilter />
        <TenantFilter me={me} />
      </div>
      <Failure error={error} />
      <Await loaded={schedules}>
        {(page) =>
          page.length === 0 ? (
            <Empty title={Object.values(filter).some(Boolean) ? "No matching schedules" : "Nothing is scheduled"}>
              Schedules from <code>runtime.schedule()</code> appear here, and so do the reminders that agents set.
            </Empty>
          ) : (
            <Table label="Schedules" head={["Input", "When", "Next (local)", "Agent", "User", ""]} numbersFrom={5}>
              {page.map((schedule) => {
                const {
                  id,
                  tenantId,
                  agent,
                  input,
                  cron,
                  timeZone = "UTC",
                  nextAt,
                  lastRunId,
                  setBy,
                  error,
                } = schedule;
                return (
                  <tr key={`${tenantId} ${id}`}>
                    <td class="wide">
                      <span class="cut">{displayText(input) || "Without input"}</span>
                      <small class="soft cut">
                        {setBy ? "Reminder" : displayText(id)}
                        {lastRunId && (
                          <>
                            {" "}
                            · <a href={linkTo("runs", lastRunId)}>Last run</a>
                          </>
                        )}
                      </small>
                      {error && <small class="bad">The run could not start: {displayText(error.message)}</small>}
                    </td>
                    <td>
                      {cron ? (
                        <>
                          <code>{cron}</code> <span class="soft">{timeZone}</span>
                        </>
                      ) : (
                        "Once"
                      )}
                    </td>
                    <td>
                      {nextAt !== undefined && `${dateTime(nextAt)}${nextAt < Date.now() - 60_000 ? " (overdue)" : ""}`}
                    </td>
                    <td>{displayText(agent)}</td>
                    <td class="soft">{ownerLabel(schedule, me)}</td>
                    <td class="number actions">
                      <button type="button" disabled={isBusy} onClick={() => remove(schedule)}>
                        Remove
                      </button>
                    </td>
                  </tr>
                );
              })}
            </Table>
          )
        }
      </Await>
      <Pager of={schedules} />
    </>
  );
}
