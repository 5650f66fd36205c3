import type { RunItem } from "../../server/session.ts";
import { linkTo, useAddress } from "../address.ts";
import { api, type Me } from "../api.ts";
import { AgentFilter, Filter, ORIGINS, Pager, SearchBox, TenantFilter, usePaged } from "../components/list.tsx";
import { Await, Empty, Status, Table } from "../components/states.tsx";
import { ago, describeCost, displayText, number, ownerLabel, TRIAL_OUTCOMES, titleOf } from "../format.ts";

const STATUSES = ["running", "paused", "queued", "interrupted", "done", "incomplete", "failed", "cancelled"];

/** What sets a run apart from live use. */
function tagOf({ origin, isCopy, trial }: RunItem): string | undefined {
  if (origin === "fork") return isCopy ? "copy in a fork" : "fork";
  return origin && (trial ? TRIAL_OUTCOMES[trial] : "trial");
}

export function RunsPage({ me }: { me: Me }) {
  const { query } = useAddress();
  const { search, agent, userId, tenantId } = query;
  const filter = {
    search,
    agent,
    userId,
    tenantId,
    displayStatus: query.status as RunItem["displayStatus"],
    origin: query.origin as RunItem["origin"],
  };
  const runs = usePaged(["runs", filter], (page) => api.runs({ ...filter, ...page }), { every: 2000 });
  return (
    <>
      <h1>Runs</h1>
      <div class="filters">
        <SearchBox hint="Search inputs, answers, errors and ids" />
        <Filter name="status" label="Status" any="Any status" choices={STATUSES} />
        <AgentFilter />
        <Filter name="origin" label="Origin" any="Any origin" choices={ORIGINS} />
        <SearchBox name="userId" label="User" hint="Any user" />
        <TenantFilter me={me} />
      </div>
      <Await loaded={runs}>
        {(page) =>
          page.length > 0 ? (
            <Table
              label="Runs"
              head={["Input", "Status", "Agent", "User", "Started", "Tokens", "Cost"]}
              numbersFrom={4}
            >
              {page.map((run) => (
                <Row key={run.id} run={run} me={me} />
              ))}
            </Table>
          ) : Object.values(query).some(Boolean) ? (
            <Empty title="No matching runs">Try fewer words, or another filter.</Empty>
          ) : (
            <Empty title="No runs yet">
              Start one in <a href={linkTo("chat")}>Chat</a>, or with <code>POST /v1/runs</code>.
            </Empty>
          )
        }
      </Await>
      <Pager of={runs} />
    </>
  );
}

function Row({ run, me }: { run: RunItem; me: Me }) {
  const { id, status, displayStatus, agent, createdAt, usage, trial } = run;
  const tag = tagOf(run);
  // The list gets a run's usage only when the run pauses or ends.
  const hasUsage = status !== "running";
  return (
    <tr>
      <td class="wide">
        <a class="cut" href={linkTo("runs", id)}>
          {titleOf(run) || id}
        </a>
      </td>
      <td class="tags">
        {!trial && <Status of={displayStatus} />}{" "}
        {tag && <Status of={tag} tone={trial === "fail" ? "failed" : "plain"} />}
      </td>
      <td>{displayText(agent)}</td>
      <td class="soft">{ownerLabel(run, me)}</td>
      <td class="number soft">{ago(createdAt)}</td>
      <td class="number">{hasUsage && number(usage.inputTokens + usage.outputTokens)}</td>
      <td class="number">{hasUsage && describeCost(usage)}</td>
    </tr>
  );
}
