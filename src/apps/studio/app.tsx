import "./app.css";
import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";
import { linkTo, useAddress } from "./address.ts";
import { api, type Me, signIn, token } from "./api.ts";
import { ChatPage } from "./chat/page.tsx";
import { Logo } from "./components/logo.tsx";
import { Empty, Failure } from "./components/states.tsx";
import { isSignedOut, useData, useMe } from "./data.ts";
import { AuditPage } from "./pages/audit.tsx";
import { BudgetsPage } from "./pages/budgets.tsx";
import { EvalsPage } from "./pages/evals.tsx";
import { InboxPage } from "./pages/inbox.tsx";
import { MemoryPage } from "./pages/memory.tsx";
import { RunsPage } from "./pages/runs.tsx";
import { SchedulesPage } from "./pages/schedules.tsx";
import { SignInPage } from "./pages/sign-in.tsx";
import { SpendingPage } from "./pages/spending.tsx";
import { RunPage } from "./run/page.tsx";

interface Page {
  label: string;
  /** Whether a caller can use it. Default: everyone. */
  isFor?(me: Me): boolean | undefined;
  /** `path` is the address after the page's name. */
  render(me: Me, path: string[]): ComponentChildren;
}

const isAdmin = (me: Me) => me.admin;

/** The pages by their names in the address, in the order of the navigation. */
const PAGES: Record<string, Page> = {
  runs: {
    label: "Runs",
    isFor: isAdmin,
    render: (me, [id]) => (id ? <RunPage key={id} id={id} me={me} /> : <RunsPage me={me} />),
  },
  inbox: { label: "Inbox", render: (me) => <InboxPage me={me} /> },
  chat: {
    label: "Chat",
    render: (me, [agent, threadId]) => <ChatPage agentName={agent} threadId={threadId} me={me} />,
  },
  memory: { label: "Memory", isFor: (me) => me.hasMemory, render: (me) => <MemoryPage me={me} /> },
  schedules: { label: "Schedules", isFor: isAdmin, render: (me) => <SchedulesPage me={me} /> },
  evals: { label: "Evals", isFor: isAdmin, render: () => <EvalsPage /> },
  spending: { label: "Spending", isFor: isAdmin, render: (me) => <SpendingPage me={me} /> },
  budgets: { label: "Budgets", isFor: isAdmin, render: (me) => <BudgetsPage me={me} /> },
  audit: { label: "Audit trail", isFor: isAdmin, render: (me) => <AuditPage me={me} /> },
};

const THEME = "stepwell-theme";

export function App() {
  const me = useMe();
  const isOut = isSignedOut(me.error);
  if (me.value && !isOut) return <Shell me={me.value} />;
  return (
    <main class="gate">
      {isOut ? <SignInPage hasEnded={me.value !== undefined} /> : <Failure error={me.error} retry={me.reload} />}
    </main>
  );
}

function ThemeSwitch() {
  const [theme, setTheme] = useState(localStorage.getItem(THEME));
  const isDark = theme ? theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  useEffect(() => {
    if (!theme) return;
    document.documentElement.dataset.theme = theme;
    localStorage.setItem(THEME, theme);
  }, [theme]);
  return (
    <button type="button" class="quiet" onClick={() => setTheme(isDark ? "light" : "dark")}>
      {isDark ? "Light" : "Dark"} theme
    </button>
  );
}

function Shell({ me }: { me: Me }) {
  const [given, ...path] = useAddress().path;
  const pages = new Map(Object.entries(PAGES).filter(([, { isFor }]) => !isFor || isFor(me)));
  const name = given || (me.admin ? "runs" : me.approves ? "inbox" : "chat");
  const page = pages.get(name);
  const waiting = useData(["inbox-count", {}], () => api.inboxCount(), { every: 3000 }).value ?? 0;
  useEffect(() => {
    document.title = `${waiting > 0 ? `(${waiting}) ` : ""}${page?.label ?? "No such page"} · Stepwell`;
  }, [page, waiting]);
  // On a phone the navigation scrolls sideways.
  useEffect(
    () => void document.querySelector("header [aria-current]")?.scrollIntoView({ block: "nearest", inline: "center" }),
    [page],
  );

  return (
    <div class="shell">
      <header>
        <a class="brand" href="#/">
          <Logo /> Stepwell
        </a>
        <nav aria-label="Pages">
          {[...pages].map(([each, { label }]) => (
            <a key={each} href={linkTo(each)} aria-current={each === name ? "page" : undefined}>
              {label}
              {each === "inbox" && waiting > 0 && <span class="count">{waiting}</span>}
            </a>
          ))}
        </nav>
        <div class="account">
          <ThemeSwitch />
          {token && (
            <button type="button" class="quiet" onClick={() => signIn(undefined)}>
              Sign out
            </button>
          )}
        </div>
      </header>
      <main>
        {page ? (
          page.render(me, path)
        ) : (
          <Empty title="No such page">There is no page at this address, or your rights do not include it.</Empty>
        )}
      </main>
    </div>
  );
}
