// The list of tables, and any table's rows with a chart of all that match.

import { fetchRows, keepNumberText, useResult } from "../api.ts";
import { Chart, getSeriesColor } from "../components/chart.tsx";
import { FilterBar, listFilters } from "../components/filters.tsx";
import { Heading, TimelinePage } from "../components/page.tsx";
import { DownloadButton, EmptyNotice, ErrorNotice, Loaded, Panel, Select } from "../components/panel.tsx";
import {
  type Column,
  type RawColumn,
  RawTable,
  Table,
  createNumberColumn,
  formatTimeCell,
} from "../components/table.tsx";
import { formatCompact, formatCount } from "../format.ts";
import { Link, buildPageUrl, changeParameters, getChoice, getParameter, listKeys } from "../location.tsx";
import { type Role, useSession } from "../session.ts";
import { DAY, HOUR } from "../time.ts";
import {
  type Timeline,
  type WindowRow,
  getRequestedDuration,
  sumByWindow,
  useRows,
  useTimeline,
  useTimelineData,
} from "../timeline.ts";
import { MAX_SHOWN_ROWS } from "./sql.tsx";
import { MAX_DOWNLOAD_ROWS } from "./usage.tsx";

const AGGREGATE_LABELS = { count: "Count of rows", sum: "Sum", avg: "Mean", min: "Minimum", max: "Maximum" };
/** Numbers that name something. They can split a chart, and are never aggregated. */
const IDENTIFIER_PATTERN = /(^|_)(port|asn|status|id|key|flags|year|position|index)$/;
/** Measures whose sum over rows means nothing. */
const NON_ADDITIVE_PATTERN = /(^|_)(users|domains|peak|us|p\d\d)(_|$)/;

interface TableInfo {
  name: string;
  rows: number;
  time: string;
  newest: string | null;
  columns: RawColumn[];
  /** Of the job that writes it. */
  period_seconds: number | null;
  role: Role;
}

interface SeriesRow extends WindowRow {
  series: string;
  value: number | null;
}

interface PanelProps {
  table: TableInfo;
  timeline: Timeline;
  filters: string[];
}

const toOptions = (names: string[]) => names.map((name) => [name, name] as const);

function chooseWindowLength({ period_seconds: seconds }: TableInfo): string {
  if (seconds !== null) return { 3600: "1h", 86_400: "1d" }[seconds] ?? `${seconds / 60}m`;
  const duration = getRequestedDuration();
  return duration <= 6 * HOUR ? "1m" : duration <= 2 * DAY ? "5m" : "1h";
}

function ChartPanel({ table, timeline, filters, defaultSplit }: PanelProps & { defaultSplit: string }) {
  const isMeasure = ({ name, kind }: RawColumn) => kind === "number" && !IDENTIFIER_PATTERN.test(name);
  const measures = table.columns.filter(isMeasure).map(({ name }) => name);
  const splits = table.columns.filter((column) => column.kind !== "time" && !isMeasure(column)).map(({ name }) => name);
  const [isJob, requestedMeasure] = [table.period_seconds !== null, getChoice("measure", measures)];
  const measure = requestedMeasure ?? measures.find((name) => !isJob && name === "bytes_down") ?? measures[0];
  const defaultAggregate =
    !isJob && !requestedMeasure ? "count" : NON_ADDITIVE_PATTERN.test(measure ?? "") ? "max" : "sum";
  const aggregate = measure ? (getChoice("aggregate", listKeys(AGGREGATE_LABELS)) ?? defaultAggregate) : "count";
  const split = getChoice("split", ["", ...splits]) ?? defaultSplit;

  const query = { aggregate, measure, split: split || null, filter: filters, every: isJob ? null : timeline.every };
  const result = useRows<SeriesRow>(timeline, `tables/${table.name}/series`, query);
  const measureLabel = aggregate === "count" ? "Rows" : measure!;
  const series = [...Map.groupBy(result.data ?? [], (row) => row.series)].map(([label, rows], index) => ({
    label: split ? label || "(none)" : measureLabel,
    color: getSeriesColor(index),
    values: sumByWindow(timeline, rows, (row) => row.value),
  }));
  const tools = (
    <>
      {measure && (
        <Select
          label="Show"
          options={Object.entries(AGGREGATE_LABELS)}
          value={aggregate}
          onChange={(value) => changeParameters({ aggregate: value })}
        />
      )}
      {aggregate !== "count" && (
        <Select
          label="of"
          options={toOptions(measures)}
          value={measure!}
          onChange={(value) => changeParameters({ measure: value, aggregate: null })}
        />
      )}
      <Select
        label="by"
        options={[["", "nothing"], ...toOptions(splits)]}
        value={split}
        onChange={(value) => changeParameters({ split: value })}
      />
    </>
  );
  return (
    <Panel
      title="Chart"
      isWide
      tools={tools}
      note={`Of all matching rows, in windows of ${timeline.every}${split ? `, for the eight largest values of ${split}` : ""}.`}
    >
      <Chart
        label={`${measureLabel} of ${table.name}`}
        kind={split ? "lines" : "areas"}
        format={formatCount}
        formatAxis={formatCompact}
        {...{ timeline, result, series }}
      />
    </Panel>
  );
}

function RowsPanel({ table, timeline, filters }: PanelProps) {
  const [path, query] = [`tables/${table.name}`, { ...timeline.query, every: null, filter: filters }];
  const result = useTimelineData(timeline, filters, (signal) =>
    fetchRows<Record<string, unknown>>(path, { ...query, limit: MAX_SHOWN_ROWS }, signal, keepNumberText),
  );
  const renderRows = (rows: Record<string, unknown>[]) => {
    if (rows.length === 0) return <EmptyNotice>No rows match in this range.</EmptyNotice>;
    const columns = table.columns.filter(
      ({ name }) => !name.endsWith("_histogram") && rows.some((row) => row[name] !== null),
    );
    return (
      <RawTable label={table.name} columns={columns} rows={rows.map((row) => columns.map(({ name }) => row[name]))} />
    );
  };
  const note = `These are the newest ${MAX_SHOWN_ROWS}. The CSV file has up to ${formatCount(MAX_DOWNLOAD_ROWS)}.`;
  const download = (
    <DownloadButton fileName={`${table.name}.csv`} path={path} query={{ ...query, limit: MAX_DOWNLOAD_ROWS }} />
  );
  return (
    <Panel title="Rows" isWide tools={download} note={result.data?.length === MAX_SHOWN_ROWS && note}>
      <Loaded result={result}>{renderRows}</Loaded>
    </Panel>
  );
}

function TablePage({ table }: { table: TableInfo }) {
  const [every, { dimensions }] = [chooseWindowLength(table), useSession()];
  const defaultRange = every === "1d" ? "30d" : "24h";
  const timeline = useTimeline({
    every,
    table: table.name,
    jobs: [table.name],
    defaultRange,
    isAudited: table.role !== "viewer",
  });
  // Each dimension covers the same traffic, so a chart over several would count it repeatedly.
  const hasDimensions = table.role === "viewer" && table.columns.some(({ name }) => name === "dimension");
  const dimension = hasDimensions ? (getChoice("dimension", dimensions) ?? "all") : null;
  const filters = [...(dimension ? [`dimension=${dimension}`] : []), ...listFilters()];
  const filterColumns = table.columns
    .map(({ name }) => name)
    .filter((name) => name !== table.time && !(hasDimensions && name === "dimension"));
  return (
    <TimelinePage title={table.name} kind="Table" timeline={timeline} hasFixedPeriod>
      {dimension && (
        <div class="controls wide">
          <Select
            label="Dimension"
            options={toOptions(dimensions)}
            value={dimension}
            onChange={(value) => changeParameters({ dimension: value, split: null })}
          />
        </div>
      )}
      <FilterBar columns={toOptions(filterColumns)} hasComparisons />
      <ChartPanel {...{ table, timeline, filters }} defaultSplit={dimension && dimension !== "all" ? "value" : ""} />
      <RowsPanel {...{ table, timeline, filters }} />
    </TimelinePage>
  );
}

const LIST_COLUMNS: Column<TableInfo>[] = [
  { label: "Table", render: ({ name }) => <Link href={buildPageUrl({ view: "tables", table: name })}>{name}</Link> },
  createNumberColumn("Rows", (table) => table.rows, formatCount),
  { label: "Newest row", render: (table) => formatTimeCell(table.newest), isSecondary: true },
  { label: "Role", render: (table) => table.role, isSecondary: true },
];

export function TablesPage() {
  const result = useResult("tables", (signal) => fetchRows<TableInfo>("tables", {}, signal));
  const name = getParameter("table");
  const table = result.data?.find((candidate) => candidate.name === name);
  if (table) return <TablePage key={table.name} table={table} />;
  return (
    <>
      <Heading title="Tables" />
      <Panel title="Tables that your role can read" isWide>
        {name && result.data && <ErrorNotice error={new Error(`There is no table ${name} that your role can read.`)} />}
        <Loaded result={result}>{(rows) => <Table label="Tables" columns={LIST_COLUMNS} rows={rows} />}</Loaded>
      </Panel>
    </>
  );
}
