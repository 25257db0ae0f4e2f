// The application shell: signing in, navigation and the current page.

import { type ComponentType, render } from "preact";
import { useEffect, useErrorBoundary, useState } from "preact/hooks";
import { UNAUTHORIZED_EVENT, fetchJson, getToken, setToken, useResult } from "./api.ts";
import { KEYBOARD_HELP_ID } from "./components/chart.tsx";
import { Heading } from "./components/page.tsx";
import { ErrorNotice, Loaded, Select } from "./components/panel.tsx";
import { Link, buildPageUrl, changeParameters, getParameter, useLocation } from "./location.tsx";
import { JobsPage } from "./pages/jobs.tsx";
import { ProbesPage } from "./pages/probes.tsx";
import { QualityPage } from "./pages/quality.tsx";
import { SqlPage } from "./pages/sql.tsx";
import { SubscriberPage } from "./pages/subscriber/index.tsx";
import { TablesPage } from "./pages/tables.tsx";
import { TrafficPage } from "./pages/traffic.tsx";
import { UsagePage } from "./pages/usage.tsx";
import { type Role, type Session, SessionContext, getZone, hasRole, useSession } from "./session.ts";
import { BROWSER_ZONE, isValidZone } from "./time.ts";

/** The first is the default. */
const PAGES: { view: string; label: string; role: Role; Page: ComponentType }[] = [
  { view: "usage", label: "Usage", role: "viewer", Page: UsagePage },
  { view: "traffic", label: "Traffic", role: "viewer", Page: TrafficPage },
  { view: "quality", label: "Quality", role: "viewer", Page: QualityPage },
  { view: "subscriber", label: "Subscriber", role: "support", Page: SubscriberPage },
  { view: "probes", label: "Probes", role: "viewer", Page: ProbesPage },
  { view: "jobs", label: "Jobs", role: "viewer", Page: JobsPage },
  { view: "tables", label: "Tables", role: "viewer", Page: TablesPage },
  { view: "sql", label: "SQL", role: "analyst", Page: SqlPage },
];

const getCurrentPage = () => PAGES.find(({ view }) => view === getParameter("view")) ?? PAGES[0]!;

function signOut() {
  sessionStorage.clear();
  location.assign(location.pathname);
}

function Header() {
  const session = useSession();
  const zones = [...new Set([BROWSER_ZONE, session.timezone, "UTC", getZone()])].filter(isValidZone);
  return (
    <header>
      <strong class="brand">Tapline</strong>
      <nav aria-label="Pages">
        {PAGES.filter(({ role }) => hasRole(session, role)).map(({ view, label }) => (
          <Link key={view} href={buildPageUrl({ view })} aria-current={view === getCurrentPage().view && "page"}>
            {label}
          </Link>
        ))}
      </nav>
      <div class="controls account">
        <Select
          label="Time zone"
          options={zones.map((zone) => [zone, zone])}
          value={getZone()}
          onChange={(zone) => changeParameters({ zone })}
        />
        <span class="muted user">
          {session.user} · {session.role}
        </span>
        {getToken() && (
          <button type="button" onClick={signOut}>
            Sign out
          </button>
        )}
      </div>
    </header>
  );
}

function CurrentPage() {
  const [session, { label, role, Page }] = [useSession(), getCurrentPage()];
  const [error, resetError] = useErrorBoundary(reportError);
  useEffect(resetError, [location.search]);
  if (!error && hasRole(session, role)) return <Page />;
  return (
    <div class="wide">
      <Heading title={label} />
      <ErrorNotice error={error ?? new Error(`This page needs the role ${role}, and you have ${session.role}.`)} />
    </div>
  );
}

function SignInForm({ onSignIn }: { onSignIn: () => void }) {
  const handleSubmit = (event: Event) => {
    event.preventDefault();
    setToken(String(new FormData(event.currentTarget as HTMLFormElement).get("token")).trim());
    onSignIn();
  };
  return (
    <form class="panel sign-in" onSubmit={handleSubmit}>
      <Heading title="Sign in to Tapline" />
      {getToken() && <ErrorNotice error={new Error("That token was refused.")} />}
      <label>
        <span>Token</span>
        <input name="token" type="password" autocomplete="current-password" required autofocus pattern="\s*[!-~]+\s*" />
      </label>
      <button class="primary">Sign in</button>
      <p class="note">An administrator creates your token with “tapline-analytics user add”.</p>
    </form>
  );
}

function App() {
  useLocation();
  const [attemptCount, setAttemptCount] = useState(0);
  const [needsToken, setNeedsToken] = useState(false);
  useEffect(() => addEventListener(UNAUTHORIZED_EVENT, () => setNeedsToken(true)), []);
  const session = useResult(String(attemptCount), (signal) => fetchJson<Session>("me", {}, signal));
  useEffect(() => scrollTo(0, 0), ["view", "table", "name", "value"].map(getParameter));

  const signIn = () => {
    setNeedsToken(false);
    setAttemptCount(attemptCount + 1);
  };
  if (needsToken || !session.data) {
    return (
      <main>{needsToken ? <SignInForm onSignIn={signIn} /> : <Loaded result={session}>{() => null}</Loaded>}</main>
    );
  }
  return (
    <SessionContext.Provider value={session.data}>
      <Header />
      <main>
        <CurrentPage />
      </main>
      <p id={KEYBOARD_HELP_ID} hidden>
        Arrow keys move between windows. Shift and an arrow key select, and Enter zooms in.
      </p>
    </SessionContext.Provider>
  );
}

render(<App />, document.querySelector("#app")!);
