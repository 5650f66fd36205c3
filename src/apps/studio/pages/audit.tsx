import { describeVerdict } from "../../../core/thread/verdict.ts";
import type { DecisionRecord } from "../../../index.ts";
import { linkTo, useAddress } from "../address.ts";
import { api, type Me } from "../api.ts";
import { Fields } from "../components/fields.tsx";
import { Pager, SearchBox, TenantFilter, usePaged } from "../components/list.tsx";
import { Await, Empty, Status, Table } from "../components/states.tsx";
import { dateTime, displayText, humanize, ownerLabel } from "../format.ts";

const TONES = {
  succeeded: "done",
  failed: "failed",
  "in-doubt": "failed",
  pending: "paused",
  "not-run": "plain",
  repeat: "plain",
};

const verdictOf = ({ decision, kind, isEdit }: DecisionRecord): string =>
  decision.always === false
    ? "Grant revoked"
    : `${describeVerdict(kind, { ...decision, always: undefined })}${decision.always ? " for the thread" : ""}${isEdit ? " with edits" : ""}${decision.expired ? " on expiry" : ""}`;

export function AuditPage({ me }: { me: Me }) {
  const { search, tenantId } = useAddress().query;
  const filter = { search, tenantId, newestFirst: true };
  const trail = usePaged(["decisions", filter], (page) => api.decisions({ ...filter, ...page }), { every: 10_000 });
  return (
    <>
      <h1>Audit trail</h1>
      <div class="filters">
        <SearchBox hint="Search approvers, users and arguments" />
        <TenantFilter me={me} />
      </div>
      <Await loaded={trail}>
        {(page) =>
          page.length === 0 ? (
            <Empty title={search || tenantId ? "No matching decisions" : "Nothing has been decided"}>
              Each decision appears here, with the outcome of its call.
            </Empty>
          ) : (
            <Table label="Decisions" head={["Request", "Decision", "By", "Call", "User", "Time"]} numbersFrom={5}>
              {page.map((record) => (
                <tr key={record.id}>
                  <td class="wide">
                    <Details {...record} />
                  </td>
                  <td>{verdictOf(record)}</td>
                  <td>{displayText(record.by ?? "")}</td>
                  <td>{record.outcome && <Status of={record.outcome} tone={TONES[record.outcome]} />}</td>
                  <td class="soft tags">{ownerLabel(record, me)}</td>
                  <td class="number soft">{dateTime(record.at, "medium")}</td>
                </tr>
              ))}
            </Table>
          )
        }
      </Await>
      <Pager of={trail} />
    </>
  );
}

function Details({ runId, kind, tool, question, input, decision, isErased }: DecisionRecord) {
  const name = displayText(tool ?? question ?? humanize(kind));
  if (isErased)
    return (
      <span>
        {name} <span class="soft">(its details are erased)</span>
      </span>
    );
  const { input: edited, output: result, answer, limits, reason, note } = decision;
  const facts = Object.entries({ question, arguments: input, edited, result, answer, limits, reason, note });
  return (
    <details>
      <summary class="line">
        {name} <span class="soft">{displayText(edited ?? input)}</span>
      </summary>
      <Fields of={Object.fromEntries(facts.filter(([, value]) => value !== undefined))} />
      <a href={linkTo("runs", runId)}>Open trace</a>
    </details>
  );
}
