import type { Entry } from "../../../features/memory/index.ts";
import { useAddress } from "../address.ts";
import { api, isOwner, type Me } from "../api.ts";
import { Filter, Pager, SearchBox, TenantFilter, usePaged } from "../components/list.tsx";
import { Await, Empty, Failure, Status, Table } from "../components/states.tsx";
import { useAction } from "../data.ts";
import { ago, displayText, humanize, ownerLabel } from "../format.ts";

const KINDS = { semantic: "fact", episodic: "episode", procedural: "rule" };
const SHOWN = { pending: "Rules to review", semantic: "Facts", episodic: "Episodes", procedural: "Rules" };

export function MemoryPage({ me }: { me: Me }) {
  const { search: words, userId, tenantId, show: chosen } = useAddress().query;
  // Of other users' memory, an approver gets only the rules that wait for review.
  const isReviewer = !me.admin && (me.approves === "all" || me.approves === "others");
  const show = chosen ?? (isReviewer ? "pending" : undefined);
  const kind = show && show in KINDS ? (show as Entry["kind"]) : undefined;
  const namesUser = me.admin || (isReviewer && show === "pending");
  const filter = {
    words,
    userId: namesUser ? userId : undefined,
    tenantId,
    kind,
    pending: show === "pending" || undefined,
  };
  const entries = usePaged(["memory", filter], (page) => api.memory({ ...filter, ...page }));
  const { isBusy, error, act } = useAction();

  const forget = (entry: Entry) =>
    confirm(`Delete this entry permanently?\n\n${entry.text.slice(0, 300)}`) && act(() => api.forget(entry.id, entry));
  const review = ({ id, tenantId, userId, version }: Entry, approve: boolean) =>
    act(() => api.request("POST", `memory/${id}`, { query: { tenantId, userId }, body: { approve, version } }));
  const button = (label: string, onClick: () => unknown) => (
    // The first click of a double click can move the next row's button under the pointer.
    <button key={label} type="button" disabled={isBusy} onClick={({ detail }) => detail < 2 && onClick()}>
      {label}
    </button>
  );
  function buttonsFor(entry: Entry) {
    const isOwn = isOwner(me, entry);
    if (entry.pending && (me.approves === "all" || me.approves === (isOwn ? "own" : "others")))
      return [button("Approve", () => review(entry, true)), button("Reject", () => review(entry, false))];
    const mayDelete = me.admin || (isOwn && (entry.kind !== "procedural" || entry.pending));
    return mayDelete && button("Delete", () => forget(entry));
  }

  return (
    <>
      <h1>Memory</h1>
      <div class="filters">
        <SearchBox hint="Search memory" />
        {isReviewer ? (
          <Filter name="show" label="Show" any={SHOWN.pending} choices={{ own: "My entries" }} />
        ) : (
          <Filter name="show" label="Show" any="Everything" choices={SHOWN} />
        )}
        {namesUser && <SearchBox name="userId" label="User" hint="Any user" />}
        <TenantFilter me={me} />
      </div>
      <Failure error={error} />
      <Await loaded={entries}>
        {(page) =>
          page.length > 0 ? (
            <Table label="Entries" head={["Entry", "Kind", "User", "Saved", ""]} numbersFrom={3}>
              {page.map((entry) => (
                <tr key={entry.id}>
                  <td class="plain wide">
                    {entry.key && !entry.relation && <b>{humanize(displayText(entry.key))}: </b>}
                    {displayText(entry.text)}
                  </td>
                  <td class="tags">
                    {KINDS[entry.kind]} {entry.pending && <Status of="pending" />}{" "}
                    {entry.untrusted && <Status of="untrusted" />}
                  </td>
                  <td class="soft">{ownerLabel(entry, me)}</td>
                  <td class="number soft">{ago(entry.savedAt)}</td>
                  <td class="number actions">{buttonsFor(entry)}</td>
                </tr>
              ))}
            </Table>
          ) : show === "pending" && !words ? (
            <Empty title="No rule waits for review">
              A rule that an agent saves has no effect until it is approved.
            </Empty>
          ) : (
            <Empty title={Object.values(filter).some(Boolean) ? "No matching entries" : "Nothing is remembered yet"}>
              An agent with <code>memory.middleware()</code> saves facts and episodes here.
            </Empty>
          )
        }
      </Await>
      <Pager of={entries} />
    </>
  );
}
