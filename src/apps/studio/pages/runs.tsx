import { useState } from "preact/hooks";
import type { RunStatus } from "../../../core/journal/events.ts";
import type { ListedRun } from "../../../index.ts";
import { linkTo } from "../address.ts";
import { api, type Me } from "../api.ts";
import { Await, Empty, Status, Table } from "../components/states.tsx";
import { useData } from "../data.ts";
import { ago, describeCost, number, ownerLabel, titleOf } from "../format.ts";

const STATUSES = ["running", "paused", "queued", "done", "failed", "cancelled"];
const PAGE = 50;

export function RunsPage({ me }: { me: Me }) {
  const [filter, setFilter] = useState<{ search?: string; status?: RunStatus; agent?: string }>({});
  /** The last run of each page before this one. */
  const [cursors, setCursors] = useState<string[]>([]);
  const agents = useData(["agents"], api.agents);
  const runs = useData(["runs", filter, cursors], () => api.runs({ ...filter, after: cursors.at(-1), limit: PAGE }), {
    every: 2000,
  });
  const change = ({ currentTarget: { name, value } }: { currentTarget: HTMLInputElement | HTMLSelectElement }) => {
    setFilter({ ...filter, [name]: value.trim() });
    setCursors([]);
  };
  const choice = (name: string, all: string, choices: string[] = []) => (
    <select name={name} aria-label={name} onChange={change}>
      <option value="">{all}</option>
      {choices.map((value) => (
        <option key={value}>{value}</option>
      ))}
    </select>
  );

  return (
    <>
      <div class="title">
        <h1>Runs</h1>
        <input
          type="search"
          name="search"
          aria-label="Search"
          placeholder="Search inputs, users and ids"
          maxLength={500}
          onInput={change}
        />
        {choice("status", "Any status", STATUSES)}
        {choice(
          "agent",
          "Any agent",
          agents.value?.map(({ name }) => name),
        )}
      </div>
      <Await loaded={runs}>
        {(page) =>
          page.length === 0 ? (
            Object.values(filter).some(Boolean) || cursors.length > 0 ? (
              <Empty title="No such runs">Try fewer words, or another filter.</Empty>
            ) : (
              <Empty title="No runs yet">
                Start one in <a href={linkTo("chat")}>Chat</a>, or with <code>POST /v1/runs</code>.
              </Empty>
            )
          ) : (
            <Table
              label="Runs"
              head={["Input", "Status", "Agent", "User", "Started", "Tokens", "Cost"]}
              numbersFrom={4}
            >
              {page.map(({ id, status, agent, tenantId, userId, threadId, createdAt, usage }, index) => (
                <tr key={id}>
                  <td class="wide">
                    <a class="cut" href={me.admin ? linkTo("runs", id) : linkTo("chat", agent, threadId)}>
                      {titleOf(page[index] as ListedRun) || id}
                    </a>
                  </td>
                  <td>
                    <Status of={status} />
                  </td>
                  <td>{agent}</td>
                  <td class="soft">{ownerLabel({ tenantId, userId }, me)}</td>
                  <td class="number soft">{ago(createdAt)}</td>
                  <td class="number">{status !== "running" && number(usage.inputTokens + usage.outputTokens)}</td>
                  <td class="number">{status !== "running" && describeCost(usage)}</td>
                </tr>
              ))}
            </Table>
          )
        }
      </Await>
      <div class="buttons">
        {cursors.length > 0 && (
          <button type="button" onClick={() => setCursors(cursors.slice(0, -1))}>
            Newer
          </button>
        )}
        {runs.value?.length === PAGE && (
          <button type="button" onClick={() => setCursors([...cursors, String(runs.value?.at(-1)?.id)])}>
            Older
          </button>
        )}
      </div>
    </>
  );
}
