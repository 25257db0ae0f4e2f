import { EmptyNotice, Panel } from "../../components/panel.tsx";
import { type Column, Table, createNumberColumn, formatTimeCell } from "../../components/table.tsx";
import { formatBytes } from "../../format.ts";

export const IDENTITY_LABELS = {
  msisdn: "Phone number",
  imsi: "IMSI",
  mac: "MAC",
  circuit_id: "Circuit",
  terminal: "Terminal",
  region: "Region",
};

export type SubscriberSession = Record<
  keyof typeof IDENTITY_LABELS | "source" | "nas" | "cell" | "start" | "end" | "end_reason" | "terminate_cause",
  string | null
> & {
  first_seen: string;
  last_seen: string;
  addresses: string[] | null;
  octets_up: number | null;
  octets_down: number | null;
};

const COLUMNS: Column<SubscriberSession>[] = [
  {
    label: "Start",
    render: (row) => (row.start ? formatTimeCell(row.start) : `before ${formatTimeCell(row.first_seen)}`),
  },
  { label: "End", render: (row) => (row.end ? formatTimeCell(row.end) : `open at ${formatTimeCell(row.last_seen)}`) },
  { label: "Cause", render: (row) => row.terminate_cause ?? row.end_reason },
  { label: "Addresses", render: (row) => row.addresses?.join(", ") },
  { label: "NAS", render: (row) => row.nas },
  { label: "Source", render: (row) => row.source },
  createNumberColumn("Octets down", (row) => row.octets_down, formatBytes),
  createNumberColumn("Octets up", (row) => row.octets_up, formatBytes),
];

export const SessionsPanel = ({ sessions }: { sessions: SubscriberSession[] }) => (
  <Panel
    title="Sessions"
    isWide
    note={sessions.length > 0 && "Newest first, up to 500. Octets are the access server’s counts."}
  >
    {sessions.length > 0 ? (
      <Table label="Sessions" columns={COLUMNS} rows={sessions} layout="scrolling" />
    ) : (
      <EmptyNotice>No session was signalled in this range.</EmptyNotice>
    )}
  </Panel>
);
