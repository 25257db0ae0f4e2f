// Each probe's rate, loss, share of attributed bytes and outages, from its `health` records.

import { Chart, Swatch, getSeriesColor } from "../components/chart.tsx";
import { TimelinePage } from "../components/page.tsx";
import { DownloadButton, EmptyNotice, Loaded, Panel } from "../components/panel.tsx";
import { type Column, Table, createNumberColumn } from "../components/table.tsx";
import {
  type Formatter,
  divide,
  formatBitRate,
  formatCount,
  formatDuration,
  formatPacketRate,
  formatPercent,
  sumBy,
} from "../format.ts";
import { Link, buildChangedUrl } from "../location.tsx";
import { getZone } from "../session.ts";
import { HOUR, MINUTE, formatIsoTime, formatMinute } from "../time.ts";
import { type WindowRow, choosePeriod, groupByWindow, useRows, useTimeline } from "../timeline.ts";

/** A minute's record is written when the minute ends, and needs time to arrive. */
const MAX_SILENCE = 3 * MINUTE;
const MIN_LOSS_AXIS = 0.01;

type Counter =
  | "minutes"
  | "packets_received"
  | "packets_lost"
  | "records_lost"
  | "flow_bytes"
  | "flow_bytes_attributed";
type HealthRow = Record<Counter, number | null> & WindowRow & { probe: string };

interface Probe {
  probe: string;
  /** The end of its last reported minute. */
  reported_until: string;
  outages: { start: string; end: string; is_restart: boolean }[];
}

interface Outage {
  probe: string;
  start: number;
  end: number;
  cause: string;
}

type Measure = (rows: HealthRow[]) => number | null;

const sumCounter = (rows: HealthRow[], name: Counter) => sumBy(rows, (row) => row[name]);
const createRatio =
  (numerator: Counter, denominator: Counter, factor = 1): Measure =>
  (rows) =>
    rows.some((row) => row[numerator] !== null)
      ? divide(factor * sumCounter(rows, numerator), sumCounter(rows, denominator))
      : null;

const MEASURES: { label: string; getValue: Measure; format: Formatter; minAxisMax?: number; isSecondary?: boolean }[] =
  [
    {
      label: "Bit rate",
      getValue: createRatio("flow_bytes", "minutes", 8 / 60),
      format: formatBitRate,
      isSecondary: true,
    },
    {
      label: "Packet rate",
      getValue: createRatio("packets_received", "minutes", 1 / 60),
      format: formatPacketRate,
      isSecondary: true,
    },
    {
      label: "Packets lost",
      getValue: createRatio("packets_lost", "packets_received"),
      format: formatPercent,
      minAxisMax: MIN_LOSS_AXIS,
    },
    {
      label: "Attributed bytes",
      getValue: createRatio("flow_bytes_attributed", "flow_bytes"),
      format: formatPercent,
      minAxisMax: 1,
    },
  ];

const OUTAGE_COLUMNS: Column<Outage>[] = [
  { label: "Probe", render: (row) => row.probe },
  { label: "Event", render: (row) => row.cause, isSecondary: true },
  {
    label: "From",
    render: ({ start, end }) => (
      <Link
        href={buildChangedUrl({
          range: null,
          every: null,
          from: formatIsoTime(Math.floor(start / HOUR) * HOUR),
          to: formatIsoTime(Math.ceil(end / HOUR) * HOUR),
        })}
      >
        {formatMinute(start, getZone())}
      </Link>
    ),
  },
  { label: "To", render: (row) => formatMinute(row.end, getZone()), isSecondary: true },
  createNumberColumn("Duration", (row) => row.end - row.start, formatDuration),
];

export function ProbesPage() {
  const every = choosePeriod();
  const timeline = useTimeline({ every, jobs: ["probes_5m"] });
  const probeResult = useRows<Probe>(timeline, "probes", {});
  const result = useRows<HealthRow>(timeline, "probes/series", {});
  const probes = probeResult.data ?? [];
  const rowsByProbe = Map.groupBy(result.data ?? [], (row) => row.probe);
  const getRows = ({ probe }: Probe) => rowsByProbe.get(probe) ?? [];
  const getSilence = (probe: Probe) => timeline.now - Date.parse(probe.reported_until);

  const outages = probes.flatMap((probe): Outage[] => {
    const past = probe.outages.map(({ start, end, is_restart }) => ({
      start: Date.parse(start),
      end: Date.parse(end),
      cause: is_restart ? "Restart" : "No reports",
    }));
    const [start, end] = [Date.parse(probe.reported_until), Math.min(timeline.now, timeline.boundaries.at(-1)!)];
    const ongoing =
      getSilence(probe) > MAX_SILENCE && start < end ? [{ start, end: timeline.now, cause: "Still silent" }] : [];
    return [...past, ...ongoing].map((outage) => ({ ...outage, probe: probe.probe }));
  });
  const renderState = (probe: Probe) =>
    getSilence(probe) > MAX_SILENCE ? (
      <span class="badge bad">silent for {formatDuration(getSilence(probe))}</span>
    ) : (
      <span class="badge good">reporting</span>
    );
  const renderName = (probe: Probe) => (
    <>
      <Swatch color={getSeriesColor(probes.indexOf(probe))} />
      {probe.probe}
    </>
  );
  const columns: Column<Probe>[] = [
    { label: "Probe", render: renderName },
    { label: "State", render: renderState },
    ...MEASURES.map(({ label, getValue, format, isSecondary }) =>
      createNumberColumn<Probe>(label, (probe) => getValue(getRows(probe)), format, { isSecondary }),
    ),
    createNumberColumn("Records lost", (probe) => sumCounter(getRows(probe), "records_lost"), formatCount, {
      isSecondary: true,
    }),
    createNumberColumn(
      "Outages",
      ({ probe }) => outages.filter((outage) => outage.probe === probe).length,
      formatCount,
      { isSecondary: true },
    ),
  ];
  // Probes of release 0.1.0 report no bytes.
  const measures = MEASURES.filter(({ getValue }) => !result.data || getValue(result.data) !== null);
  return (
    <TimelinePage title="Probes" timeline={timeline}>
      <Panel
        title="State and averages"
        isWide
        tools={<DownloadButton fileName="probes.csv" path="probes/series" query={timeline.query} />}
      >
        <Loaded result={{ data: result.data && probeResult.data, error: probeResult.error ?? result.error }}>
          {() =>
            probes.length > 0 ? (
              <Table label="Probes" layout="scrolling" columns={columns} rows={probes} getKey={({ probe }) => probe} />
            ) : (
              <EmptyNotice>
                No probe has sent a health record. Live capture sends one each minute, and a replay none.
              </EmptyNotice>
            )
          }
        </Loaded>
      </Panel>
      {outages.length > 0 && (
        <Panel title="Outages" isWide>
          <Table
            label="Outages"
            layout="scrolling"
            columns={OUTAGE_COLUMNS}
            rows={outages.toSorted((left, right) => right.start - left.start)}
          />
        </Panel>
      )}
      {measures.map(({ label, getValue, format, minAxisMax }) => {
        const series = probes.map((probe, index) => ({
          label: probe.probe,
          color: getSeriesColor(index),
          values: groupByWindow(timeline, getRows(probe)).map(getValue),
        }));
        return (
          <Panel key={label} title={label}>
            <Chart
              kind="lines"
              result={{ data: probeResult.data && result.data }}
              {...{ label, timeline, series, format, minAxisMax }}
            />
          </Panel>
        );
      })}
    </TimelinePage>
  );
}
