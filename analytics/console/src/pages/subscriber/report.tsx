// One subscriber's rate, applications, quality and sessions, beside the other lines on the same cell or NAS.

import { fetchJson } from "../../api.ts";
import { Chart, getSeriesColor } from "../../components/chart.tsx";
import { TimelinePage } from "../../components/page.tsx";
import { EmptyNotice, Loaded, Panel, Select } from "../../components/panel.tsx";
import { QualityCharts, createQualityColumns } from "../../components/quality.tsx";
import { type Column, Table } from "../../components/table.tsx";
import { formatBitRate, formatBytes, maxBy, sumBy } from "../../format.ts";
import { Link, buildPageUrl, changeParameters, getChoice, listKeys } from "../../location.tsx";
import { type Quality, diagnoseWindow, excludeSubscriber } from "../../quality.ts";
import { getDimensionLabel, hasRole, useSession } from "../../session.ts";
import { DAY, HOUR } from "../../time.ts";
import {
  type Timeline,
  type UsageRow,
  type WindowRow,
  choosePeriod,
  fillIdleWindows,
  groupByWindow,
  sumByWindow,
  toBitRates,
  useRows,
  useTimeline,
  useTimelineData,
} from "../../timeline.ts";
import type { QualityRow } from "../quality.tsx";
import { Diagnosis } from "./diagnosis.tsx";
import { PrivacyActions } from "./privacy.tsx";
import { IDENTITY_LABELS, SessionsPanel, type SubscriberSession } from "./sessions.tsx";

const BREAKDOWN_LABELS = { category: "category", application: "protocol" };
const STACKED_VALUE_COUNT = 7;
/** The most cells or access servers of one subscriber that are compared. */
const MAX_PEER_GROUP_COUNT = 40;
const PEER_STYLE = { color: "series-other", isDashed: true };

/** The `…_bytes` columns are JSON objects of bytes by value. */
type SubscriberRow = Quality &
  WindowRow &
  Record<"bytes_up" | "bytes_down", number> &
  Record<"peak_bps_down", number | null> &
  Record<"nas" | "cell" | "category_bytes" | "application_bytes", string | null>;

interface Report {
  rows: SubscriberRow[];
  /** Over all of the rows. */
  quality: Quality | null;
  sessions: SubscriberSession[];
}

function ApplicationsPanel({ timeline, rows }: { timeline: Timeline; rows: SubscriberRow[] }) {
  const breakdown = getChoice("breakdown", listKeys(BREAKDOWN_LABELS)) ?? "category";
  const entries = rows.flatMap((row) =>
    Object.entries<number>(JSON.parse(row[`${breakdown}_bytes`] ?? "{}")).map(([value, bytes]) => ({
      window_start: row.window_start,
      value,
      bytes,
    })),
  );
  const getTotal = (group: typeof entries) => sumBy(group, ({ bytes }) => bytes);
  const named = [...Map.groupBy(entries, ({ value }) => value)]
    .filter(([value]) => value !== "")
    .toSorted((left, right) => getTotal(right[1]) - getTotal(left[1]));
  const groups = [
    ...named
      .slice(0, STACKED_VALUE_COUNT)
      .map(([label, group], index) => ({ label, group, color: getSeriesColor(index) })),
    { label: "Other", group: named.slice(STACKED_VALUE_COUNT).flatMap(([, group]) => group), color: "series-other" },
    { label: "Unclassified", group: entries.filter(({ value }) => value === ""), color: "series-none" },
  ];
  const series = groups
    .filter(({ group }) => getTotal(group) > 0)
    .map(({ label, group, color }) => ({
      label,
      color,
      values: toBitRates(
        timeline,
        fillIdleWindows(
          timeline,
          sumByWindow(timeline, group, ({ bytes }) => bytes),
        ),
      ),
    }));
  const select = (
    <Select
      label="By"
      options={Object.entries(BREAKDOWN_LABELS)}
      value={breakdown}
      onChange={(value) => changeParameters({ breakdown: value })}
    />
  );
  return (
    <Panel title="Applications" tools={select}>
      <Chart
        label="Applications"
        kind="stacked"
        result={{ data: rows }}
        format={formatBitRate}
        {...{ timeline, series }}
      />
    </Panel>
  );
}

function UsageAndQuality({ timeline, report: { rows, quality } }: { timeline: Timeline; report: Report }) {
  const dimension = rows.some((row) => row.cell) ? "cell" : "nas";
  const groupNames = [...new Set(rows.toReversed().flatMap((row) => row[dimension] ?? []))].slice(
    0,
    MAX_PEER_GROUP_COUNT,
  );
  const [latestGroup] = groupNames;
  const groupQuery = latestGroup ? { dimension, series: groupNames } : {};
  const groupWindows = useRows<QualityRow>(timeline, "quality", groupQuery);
  const networkWindows = useRows<QualityRow>(timeline, "quality", {});
  const groupTotal = useRows<Quality>(
    timeline,
    "quality/top",
    latestGroup ? { dimension, series: [latestGroup] } : null,
  );
  const networkTotal = useRows<Quality>(timeline, "quality/top", { dimension: "all" });
  const groupUsage = useRows<UsageRow>(timeline, "usage", latestGroup ? { dimension, value: latestGroup } : {});
  const result = { data: groupWindows.data && networkWindows.data, error: groupWindows.error ?? networkWindows.error };

  // A mobile subscriber is compared with the cell that it was on in each window.
  const own = groupByWindow(timeline, rows).map(([row]) => row);
  const groupOfWindow = own.map((row) => row?.[dimension] ?? latestGroup);
  const peers = groupByWindow(timeline, groupWindows.data).map((candidates, index) => {
    const group = candidates.find(({ value }) => value === (groupOfWindow[index] ?? ""));
    return group && excludeSubscriber(group, own[index]);
  });
  const network = groupByWindow(timeline, networkWindows.data).map(
    ([row], index) => row && excludeSubscriber(row, own[index]),
  );
  const formatGroup = (name?: string) => name && `${dimension === "cell" ? "cell" : "NAS"} ${name}`;
  const peerLabel = `Others on ${groupNames.length > 1 ? `the same ${dimension === "cell" ? "cell" : "NAS"}` : (latestGroup ?? "the network")}`;

  const getRates = <T extends WindowRow>(source: T[] | undefined, getBytes: (row: T) => number | null) =>
    toBitRates(timeline, fillIdleWindows(timeline, sumByWindow(timeline, source, getBytes)));
  const rateSeries = [
    { label: "Down", color: getSeriesColor(0), values: getRates(rows, (row) => row.bytes_down) },
    { label: "Up", color: getSeriesColor(1), values: getRates(rows, (row) => row.bytes_up) },
    {
      label: "Mean line",
      ...PEER_STYLE,
      values: getRates(groupUsage.data, (row) => row.bytes_down / Math.max(row.users, 1)),
    },
  ];
  const comparisons = [
    { label: "This subscriber", row: quality },
    {
      label: (
        <Link href={buildPageUrl({ view: "quality", dimension, value: latestGroup })}>
          All lines on {formatGroup(latestGroup)}
        </Link>
      ),
      row: groupTotal.data?.[0],
    },
    { label: "Whole network", row: networkTotal.data?.[0] },
  ].flatMap(({ label, row }) => (row ? { ...row, label } : []));
  const columns: Column<(typeof comparisons)[number]>[] = [
    { label: "Lines", render: (row) => row.label },
    ...createQualityColumns("access", true),
    ...createQualityColumns("remote", false),
  ];
  const ownSeries = { label: "This subscriber", color: getSeriesColor(0), windows: own };
  const diagnoses = own.map((row, index) => diagnoseWindow(row, peers[index], network[index]));
  const hasQuality = diagnoses.some((diagnosis) => diagnosis.network !== null);
  return (
    <>
      {hasQuality && (
        <Loaded result={result}>
          {() => <Diagnosis timeline={timeline} diagnoses={diagnoses} peerLabels={groupOfWindow.map(formatGroup)} />}
        </Loaded>
      )}
      <Panel
        title="Rate"
        note={`The mean line is the download rate per active user on ${formatGroup(latestGroup) ?? "the network"}.`}
      >
        <Chart
          label="Rate"
          kind="areas"
          timeline={timeline}
          result={groupUsage}
          series={rateSeries}
          format={formatBitRate}
        />
      </Panel>
      <ApplicationsPanel timeline={timeline} rows={rows} />
      {hasQuality && (
        <>
          <QualityCharts
            side="access"
            series={[ownSeries, { label: peerLabel, ...PEER_STYLE, windows: peers }]}
            {...{ timeline, result }}
          />
          <QualityCharts
            side="remote"
            series={[ownSeries, { label: "Whole network", ...PEER_STYLE, windows: network }]}
            {...{ timeline, result }}
          />
          <Panel title="Over the whole range" isWide>
            <Table label="Comparison" columns={columns} rows={comparisons} />
          </Panel>
        </>
      )}
    </>
  );
}

function Facts({ report: { rows, sessions } }: { report: Report }) {
  const findLatest = <T,>(items: T[], getValue: (item: T) => string | null) => items.map(getValue).find(Boolean);
  const facts = [
    ...listKeys(IDENTITY_LABELS).map((name) => [
      IDENTITY_LABELS[name],
      findLatest(sessions, (session) => session[name]),
    ]),
    ...(["nas", "cell"] as const).map((name) => [
      getDimensionLabel(name),
      findLatest([...rows.toReversed(), ...sessions], (row) => row[name]),
    ]),
    ["Downloaded", formatBytes(sumBy(rows, (row) => row.bytes_down))],
    ["Fastest flow", rows.some((row) => row.peak_bps_down) && formatBitRate(maxBy(rows, (row) => row.peak_bps_down))],
    ["Uploaded", formatBytes(sumBy(rows, (row) => row.bytes_up))],
  ].filter(([, value]) => value);
  return (
    <dl class="facts">
      {facts.map(([label, value]) => (
        <div key={String(label)}>
          <dt>{label}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

export function SubscriberReport({ name }: { name: string }) {
  const [session, every] = [useSession(), choosePeriod({ "5m": 6 * HOUR, "1h": 2 * DAY })];
  const timeline = useTimeline({ every, jobs: [`subscribers_${every}`, `quality_${every}`], isAudited: true });
  const result = useTimelineData(timeline, name, (signal) =>
    fetchJson<Report>("subscriber", { ...timeline.query, subscriber: name }, signal),
  );
  const report = result.data;
  const tools = (
    <>
      {hasRole(session, "analyst") && (
        <Link href={buildPageUrl({ view: "tables", table: "records", filter: `subscriber=${name}` })}>Records</Link>
      )}
      {hasRole(session, "admin") && <PrivacyActions name={name} onErased={timeline.reload} />}
    </>
  );
  return (
    <TimelinePage title={name} kind="Subscriber" timeline={timeline}>
      <Panel title="Account" isWide tools={tools}>
        <Loaded result={result}>
          {(loaded) =>
            loaded.rows.length + loaded.sessions.length > 0 ? (
              <Facts report={loaded} />
            ) : (
              <EmptyNotice>This subscriber has no traffic or session in this range.</EmptyNotice>
            )
          }
        </Loaded>
      </Panel>
      {report && report.rows.length > 0 && <UsageAndQuality timeline={timeline} report={report} />}
      {report && report.rows.length + report.sessions.length > 0 && <SessionsPanel sessions={report.sessions} />}
    </TimelinePage>
  );
}
