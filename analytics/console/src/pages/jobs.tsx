import { fetchRows, usePolledResult } from "../api.ts";
import { Heading } from "../components/page.tsx";
import { DownloadButton, EmptyNotice, Loaded, Panel } from "../components/panel.tsx";
import { type Column, Table, createNumberColumn, formatTimeCell } from "../components/table.tsx";
import { formatCount, formatDuration } from "../format.ts";
import { type JobStatus, REFRESH_DELAY_MS } from "../timeline.ts";

const STATE_CLASSES: Record<string, string> = { current: "good", failing: "bad", blocked: "bad" };

const COLUMNS: Column<JobStatus>[] = [
  { label: "Job", render: (row) => row.job },
  { label: "State", render: (row) => <span class={`badge ${STATE_CLASSES[row.state] ?? "poor"}`}>{row.state}</span> },
  { label: "Every", render: (row) => row.every },
  { label: "Complete until", render: (row) => formatTimeCell(row.complete_until) },
  createNumberColumn("Lag", (row) => row.lag_seconds * 1000, formatDuration),
  createNumberColumn("Rows", (row) => row.rows, formatCount),
  { label: "Last error", render: (row) => <span class="error wrapped">{row.last_error}</span> },
];

export function JobsPage() {
  const result = usePolledResult(
    "jobs",
    (signal) => fetchRows<JobStatus>("jobs", {}, signal),
    () => REFRESH_DELAY_MS,
  );
  return (
    <>
      <Heading title="Jobs" />
      <Panel title="Status" isWide tools={<DownloadButton fileName="jobs.csv" path="jobs" />}>
        <Loaded result={result}>
          {(rows) =>
            rows.length > 0 ? (
              <Table label="Jobs" columns={COLUMNS} rows={rows} layout="scrolling" />
            ) : (
              <EmptyNotice>No job has run on this store.</EmptyNotice>
            )
          }
        </Loaded>
      </Panel>
    </>
  );
}
