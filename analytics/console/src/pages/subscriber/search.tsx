// Finding a subscriber by an identity, or by an address at a time.

import { useEffect } from "preact/hooks";
import { fetchJson, fetchRows, useResult } from "../../api.ts";
import { EmptyNotice, Loaded, Panel } from "../../components/panel.tsx";
import { type Column, Table, formatTimeCell } from "../../components/table.tsx";
import { Link, buildPageUrl, getParameter, navigate } from "../../location.tsx";
import { getZone } from "../../session.ts";
import { HOUR, formatIsoTime, formatSecond, formatWallTime, parseWallTime } from "../../time.ts";

const STATUS_CLASSES: Record<string, string> = { confirmed: "good", unconfirmed: "poor" };

interface Match {
  subscriber: string;
  field: string;
  last_seen: string;
}

interface Evidence {
  subscriber: string | null;
  binding: string;
  source: string | null;
  nas: string | null;
  first_seen: string;
  last_seen: string;
  end: string | null;
}

interface Lookup {
  subscriber: string | null;
  status: string;
  doubts: string[];
  sessions: Evidence[];
}

/** Whether `text` is an IP address, with or without a port. */
const isEndpoint = (text: string) =>
  /^\d+(\.\d+){3}([: ]+\d+)?$|^\[.*:.*\]/.test(text) || URL.canParse(`http://[${text}]`);

const getLookupTime = () => Date.parse(getParameter("time") ?? "");

export function SearchForm() {
  const handleSubmit = (event: Event) => {
    event.preventDefault();
    const fields = new FormData(event.currentTarget as HTMLFormElement);
    const time = parseWallTime(String(fields.get("time")), getZone());
    navigate(
      buildPageUrl({
        view: "subscriber",
        search: String(fields.get("search")).trim(),
        time: Number.isNaN(time) ? null : formatIsoTime(time),
      }),
    );
  };
  return (
    <form class="controls search wide" role="search" onSubmit={handleSubmit}>
      <input
        name="search"
        type="search"
        required
        autocomplete="off"
        aria-label="Account, phone number, IMSI, MAC or address"
        placeholder="Account, phone number, IMSI, MAC, or address and port"
        defaultValue={getParameter("search") ?? ""}
      />
      <label>
        <span>Address held at</span>
        <input
          name="time"
          type="datetime-local"
          step={1}
          defaultValue={Number.isNaN(getLookupTime()) ? "" : formatWallTime(getLookupTime(), getZone())}
        />
      </label>
      <button class="primary">Search</button>
    </form>
  );
}

const buildSubscriberUrl = (name: string) => buildPageUrl({ view: "subscriber", name });

const MATCH_COLUMNS: Column<Match>[] = [
  { label: "Subscriber", render: (row) => <Link href={buildSubscriberUrl(row.subscriber)}>{row.subscriber}</Link> },
  { label: "Matched by", render: (row) => row.field },
  { label: "Last seen", render: (row) => formatTimeCell(row.last_seen), isSecondary: true },
];

function IdentityResults({ text }: { text: string }) {
  const result = useResult(text, (signal) => fetchRows<Match>("subscribers", { search: text }, signal));
  useEffect(() => {
    const names = new Set(result.data?.map((row) => row.subscriber));
    if (names.size === 1) navigate(buildSubscriberUrl([...names][0]!), "replaceState");
  }, [result.data]);
  return (
    <Panel title="Matches" isWide>
      <Loaded result={result}>
        {(rows) =>
          rows.length > 0 ? (
            <Table label="Matches" columns={MATCH_COLUMNS} rows={rows} />
          ) : (
            <EmptyNotice>No subscriber has the identity “{text}”.</EmptyNotice>
          )
        }
      </Loaded>
    </Panel>
  );
}

function AddressResults({ text }: { text: string }) {
  const [requestedTime, time] = [getParameter("time"), getLookupTime()];
  const result = useResult(`${text} ${requestedTime}`, (signal) =>
    fetchJson<Lookup>("lookup", { address: text, time: requestedTime }, signal),
  );
  const renderLink = (name: string | null) => {
    const hour = Math.floor(time / HOUR) * HOUR;
    const range = Number.isNaN(time)
      ? {}
      : { range: null, from: formatIsoTime(hour - 12 * HOUR), to: formatIsoTime(hour + 12 * HOUR) };
    return name && <Link href={buildPageUrl({ view: "subscriber", name, ...range })}>{name}</Link>;
  };
  const columns: Column<Evidence>[] = [
    { label: "Subscriber", render: (row) => renderLink(row.subscriber) },
    { label: "Binding", render: (row) => row.binding },
    { label: "Source", render: (row) => row.source },
    { label: "NAS", render: (row) => row.nas },
    { label: "First seen", render: (row) => formatTimeCell(row.first_seen) },
    { label: "Last seen", render: (row) => formatTimeCell(row.last_seen) },
    { label: "End", render: (row) => formatTimeCell(row.end) },
  ];
  return (
    <Panel title={`${text} ${Number.isNaN(time) ? "now" : `at ${formatSecond(time, getZone())}`}`} isWide>
      <Loaded result={result}>
        {({ subscriber, status, doubts, sessions }) => (
          <>
            <p class="controls">
              <span class="figure">{renderLink(subscriber) ?? "No subscriber"}</span>
              <span class={`badge ${STATUS_CLASSES[status] ?? "bad"}`}>{status}</span>
            </p>
            {doubts.map((doubt) => (
              <p class="banner warning">{doubt}</p>
            ))}
            {sessions.length > 0 && <Table label="Evidence" columns={columns} rows={sessions} layout="scrolling" />}
          </>
        )}
      </Loaded>
    </Panel>
  );
}

export const SearchResults = ({ text }: { text: string }) =>
  isEndpoint(text) ? <AddressResults text={text} /> : <IdentityResults text={text} />;
