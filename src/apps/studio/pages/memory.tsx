import { useState } from "preact/hooks";
import type { Entry } from "../../../features/memory/index.ts";
import { api, type Me } from "../api.ts";
import { Await, Empty, Failure, Status, Table } from "../components/states.tsx";
import { useAction, useData } from "../data.ts";
import { ago, displayText, humanize, ownerLabel } from "../format.ts";

const KINDS = { semantic: "fact", episodic: "episode", procedural: "rule" };
const PAGE = 200;

export function MemoryPage({ me }: { me: Me }) {
  const [[search, setSearch], [userId, setUserId]] = [useState(""), useState("")];
  const entries = useData(["memory", search, userId], () => api.memory({ search, userId, limit: PAGE }));
  const { isBusy, error, act } = useAction();
  const forget = (entry: Entry) =>
    confirm(`Forget this for good?\n\n${entry.text.slice(0, 300)}`) &&
    act(() => api.forget(entry.id, entry).then(entries.reload));
  const approve = ({ id, tenantId, userId, version }: Entry) =>
    act(() =>
      api
        .request("POST", `memory/${id}`, { query: { tenantId, userId }, body: { approve: true, version } })
        .then(entries.reload),
    );

  return (
    <>
      <div class="title">
        <h1>Memory</h1>
        <input
          type="search"
          aria-label="Search"
          placeholder="Search memory"
          maxLength={500}
          onInput={({ currentTarget }) => setSearch(currentTarget.value.trim())}
        />
        {me.admin && (
          <input
            aria-label="User"
            placeholder="Any user"
            maxLength={500}
            onInput={({ currentTarget }) => setUserId(currentTarget.value.trim())}
          />
        )}
      </div>
      <Failure error={error} />
      <Await loaded={entries}>
        {(all) =>
          all.length === 0 ? (
            <Empty title={search || userId ? "No such entries" : "Nothing is remembered yet"}>
              An agent with <code>memory.middleware()</code> saves facts and episodes here.
            </Empty>
          ) : (
            <Table label="Entries" head={["Entry", "Kind", "User", "Saved", "Actions"]} numbersFrom={3}>
              {all.map((entry) => (
                <tr key={entry.id}>
                  <td class="plain">
                    {entry.key && !entry.relation && <b>{humanize(entry.key)}: </b>}
                    {displayText(entry.text)}
                  </td>
                  <td>
                    {KINDS[entry.kind]} {entry.pending && <Status of="pending" />}{" "}
                    {entry.untrusted && <Status of="untrusted" />}
                  </td>
                  <td class="soft">{ownerLabel(entry, me)}</td>
                  <td class="number soft">{ago(entry.savedAt)}</td>
                  <td class="number">
                    {entry.pending && me.approves && (
                      <button type="button" disabled={isBusy} onClick={() => approve(entry)}>
                        Approve
                      </button>
                    )}{" "}
                    <button type="button" disabled={isBusy} onClick={() => forget(entry)}>
                      Delete
                    </button>
                  </td>
                </tr>
              ))}
            </Table>
          )
        }
      </Await>
      {entries.value?.length === PAGE && <p class="soft">These are the first {PAGE}. Search to find others.</p>}
    </>
  );
}
