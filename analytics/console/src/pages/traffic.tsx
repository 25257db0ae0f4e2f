// Bit rates by any dimension, with the figures that capacity planning uses.

import { Chart, Swatch, getSeriesColor } from "../components/chart.tsx";
import { DimensionTabs, useDimensions } from "../components/dimensions.tsx";
import { FilterBar, addFilter, listFilters, parseFilter } from "../components/filters.tsx";
import { TimelinePage } from "../components/page.tsx";
import { DownloadButton, EmptyNotice, Loaded, Panel, Select, Tiles } from "../components/panel.tsx";
import { BarCell, type Column, Table, createNumberColumn } from "../components/table.tsx";
import { divide, formatBitRate, formatBytes, formatPercent, sumBy } from "../format.ts";
import { Link, buildChangedUrl, buildPageUrl, changeParameters, getChoice, listKeys } from "../location.tsx";
import { summarizeRates } from "../rates.ts";
import { getDimensionLabel, getZone, hasRole, useSession } from "../session.ts";
import { DAY, PERIODS, PERIOD_LABELS, formatMinute, formatTimeRange } from "../time.ts";
import {
  type Timeline,
  type WindowRow,
  choosePeriod,
  fillIdleWindows,
  getRequestedDuration,
  sumByWindow,
  toBitRates,
  useRows,
  useTimeline,
} from "../timeline.ts";
import { MAX_DOWNLOAD_ROWS } from "./usage.tsx";

const DIRECTION_LABELS = { down: "Down", up: "Up", both: "Down and up" };
const STACKED_VALUE_COUNT = 8;
const LISTED_VALUE_COUNT = 15;
const NO_VALUE_LABEL = "Unclassified";

interface Bytes {
  bytes_up: number;
  bytes_down: number;
}
type ValueRow = Bytes & { value: string };
type TrafficRow = ValueRow & WindowRow;
type HeavyUserRow = Bytes & { subscriber: string; nas: string | null; cell: string | null; is_complete: boolean };

const getDirection = () => getChoice("direction", listKeys(DIRECTION_LABELS)) ?? "down";
const getBytes = (row: Bytes, direction = getDirection()) =>
  (direction === "up" ? 0 : row.bytes_down) + (direction === "down" ? 0 : row.bytes_up);

function HeavyUsersPanel({ timeline }: { timeline: Timeline }) {
  const result = useRows<HeavyUserRow>(timeline, "subscribers/top", {}, true);
  if (result.data?.length === 0) return null;
  const renderSubscriber = (row: HeavyUserRow) => (
    <BarCell ratio={divide(getBytes(row, "both"), getBytes(result.data![0]!, "both"))}>
      <Link href={buildPageUrl({ view: "subscriber", name: row.subscriber })} title={row.subscriber}>
        {row.subscriber}
      </Link>
    </BarCell>
  );
  const createBytesColumn = (direction: "up" | "down"): Column<HeavyUserRow> => ({
    label: DIRECTION_LABELS[direction],
    isNumber: true,
    render: (row) => `${row.is_complete ? "" : "≥ "}${formatBytes(getBytes(row, direction))}`,
  });
  const columns: Column<HeavyUserRow>[] = [
    { label: "Subscriber", render: renderSubscriber },
    { label: "Cell or NAS", render: (row) => row.cell ?? row.nas, isSecondary: true },
    createBytesColumn("down"),
    createBytesColumn("up"),
  ];
  const notes = [
    "Over the whole hours that overlap the range, without the filters.",
    result.data?.some((row) => !row.is_complete) &&
      "≥ omits the windows in which a subscriber was not among the 1,000 heaviest.",
  ];
  const download = (
    <DownloadButton fileName="heavy-users.csv" path="subscribers/top" query={{ ...timeline.query, limit: 1000 }} />
  );
  return (
    <Panel title="Heavy users" note={notes.filter(Boolean).join(" ")} tools={download}>
      <Loaded result={result}>
        {(rows) => <Table label="Heavy users" columns={columns} rows={rows} getKey={(row) => row.subscriber} />}
      </Loaded>
    </Panel>
  );
}

export function TrafficPage() {
  const [every, filter, direction, zone, session] = [
    choosePeriod(),
    listFilters(),
    getDirection(),
    getZone(),
    useSession(),
  ];
  const timeline = useTimeline({ every, jobs: [`usage_${every}`, ...(filter.length > 0 ? [`traffic_${every}`] : [])] });
  const { dimensions, dimension, result: dimensionResult } = useDimensions(timeline);

  // Filters on several dimensions have no index, so a long range of them is sampled by the hour.
  const hasSeveralFilters = new Set(filter.map((text) => parseFilter(text).column)).size > 1;
  const samplePeriod = getRequestedDuration() > (hasSeveralFilters ? 2 : 366) * DAY ? "1h" : "5m";
  const samples = useRows<TrafficRow>(timeline, "traffic", { every: samplePeriod, filter });
  const totals = useRows<TrafficRow>(timeline, "traffic", { filter });
  const topQuery = dimension ? { dimension, filter, by: direction === "both" ? "bytes" : `bytes_${direction}` } : null;
  const top = useRows<ValueRow>(timeline, "traffic/top", topQuery && { ...topQuery, limit: LISTED_VALUE_COUNT });
  const namedRows = top.data?.filter(({ value }) => value !== "") ?? [];
  const unnamedRow = top.data?.find((row) => row.value === "" && getBytes(row) > 0);
  // Sorted, so that a refresh that only changes the ranking keeps the request.
  const stackedValues = namedRows.slice(0, STACKED_VALUE_COUNT).map(({ value }) => value);
  const seriesQuery = top.data ? { dimension, filter, series: ["", ...stackedValues.toSorted()] } : null;
  const stacked = useRows<TrafficRow>(timeline, "traffic", seriesQuery);

  const getWindowBytes = (rows?: TrafficRow[]) =>
    fillIdleWindows(
      timeline,
      sumByWindow(timeline, rows, (row) => getBytes(row)),
    );
  const buildSeries = (label: string, color: string, bytes: (number | null)[]) => ({
    label,
    color,
    values: toBitRates(timeline, bytes),
  });
  const getValueBytes = (value: string) => getWindowBytes(stacked.data?.filter((row) => row.value === value));
  const stackedBytes = getWindowBytes(stacked.data);
  const otherBytes = getWindowBytes(totals.data).map((bytes, index) =>
    bytes === null ? null : Math.max(0, bytes - stackedBytes[index]!),
  );
  const series = stackedValues.map((value, index) => buildSeries(value, getSeriesColor(index), getValueBytes(value)));
  if (namedRows.length > STACKED_VALUE_COUNT || !dimension)
    series.push(buildSeries(dimension ? "Other" : "All", "series-other", otherBytes));
  if (unnamedRow) series.push(buildSeries(NO_VALUE_LABEL, "series-none", getValueBytes("")));

  const totalBytes = sumBy(totals.data ?? [], (row) => getBytes(row));
  const totalSeconds = sumBy(timeline.windows, ({ seconds }) => seconds);
  const sampleBytes = samples.data?.map((row) => ({ start: Date.parse(row.window_start), bytes: getBytes(row) }));
  const rates = sampleBytes && summarizeRates(sampleBytes, PERIODS[samplePeriod], timeline.dataEnd);
  const formatRate = (rate?: number) => (rate === undefined ? sampleBytes && null : formatBitRate(rate));
  const label = getDimensionLabel(dimension ?? "category");
  const unclassifiedShare = divide(unnamedRow ? getBytes(unnamedRow) : 0, totalBytes);
  const tiles = [
    {
      label: "Volume",
      figure: totals.data && formatBytes(totalBytes),
      detail: totals.data && `${formatBitRate(divide(8 * totalBytes, totalSeconds) ?? 0)} on average`,
    },
    {
      label: "95th percentile",
      figure: formatRate(rates?.percentile95),
      detail: `of the rates per ${PERIOD_LABELS[samplePeriod]}`,
    },
    {
      label: "Busy hour",
      figure: formatRate(rates?.busyHour?.rate),
      detail: rates?.busyHour && formatTimeRange(rates.busyHour.start, rates.busyHour.end, zone),
    },
    { label: "Peak", figure: formatRate(rates?.peak.rate), detail: rates && formatMinute(rates.peak.start, zone) },
    {
      label: "Unclassified",
      figure: top.data && totals.data && (unclassifiedShare === null ? null : formatPercent(unclassifiedShare)),
      detail: `of the bytes, by ${label}`,
    },
  ];

  const renderValue = (row: ValueRow) => {
    const index = stackedValues.indexOf(row.value);
    return (
      <BarCell ratio={divide(getBytes(row), totalBytes)}>
        <Swatch color={row.value === "" ? "series-none" : index >= 0 ? getSeriesColor(index) : "series-other"} />
        <Link
          href={buildChangedUrl({ filter: addFilter(`${dimension}=${row.value}`) })}
          title={`Show only ${row.value || NO_VALUE_LABEL}`}
        >
          {row.value || NO_VALUE_LABEL}
        </Link>
      </BarCell>
    );
  };
  const columns = [
    { label, render: renderValue },
    createNumberColumn<ValueRow>("Share", (row) => divide(getBytes(row), totalBytes), formatPercent),
    createNumberColumn<ValueRow>("Mean rate", (row) => divide(8 * getBytes(row), totalSeconds), formatBitRate, {
      isSecondary: true,
    }),
    createNumberColumn<ValueRow>("Volume", (row) => getBytes(row), formatBytes, { isRanked: true }),
  ];
  const chartTools = (
    <>
      <Select
        label="Direction"
        options={Object.entries(DIRECTION_LABELS)}
        value={direction}
        onChange={(value) => changeParameters({ direction: value })}
      />
      <DownloadButton fileName="traffic.csv" path="traffic" query={{ ...timeline.query, ...seriesQuery }} />
    </>
  );
  const hasDimension = dimension !== undefined || dimensionResult.data === undefined;
  const error = dimensionResult.error ?? totals.error ?? top.error ?? stacked.error ?? samples.error;
  const chartResult = { data: hasDimension ? stacked.data && totals.data : totals.data, error };
  const hasHeavyUsers = hasRole(session, "support");
  const listedRows = [...namedRows, ...(unnamedRow ? [unnamedRow] : [])];
  const download = (
    <DownloadButton
      fileName={`traffic-by-${dimension}.csv`}
      path="traffic/top"
      query={{ ...timeline.query, ...topQuery, limit: MAX_DOWNLOAD_ROWS }}
    />
  );
  return (
    <TimelinePage title="Traffic" timeline={timeline}>
      <DimensionTabs dimensions={dimensions} selected={dimension} />
      {dimensions.length > 0 && <FilterBar columns={dimensions.map((name) => [name, getDimensionLabel(name)])} />}
      <Tiles tiles={tiles} />
      <Panel title="Bit rate" isWide tools={chartTools}>
        <Chart
          label="Bit rate"
          kind="stacked"
          isTall
          format={formatBitRate}
          result={chartResult}
          {...{ timeline, series }}
        />
      </Panel>
      {hasDimension && !top.error && (
        <Panel title="Largest values" isWide={!hasHeavyUsers} tools={download}>
          <Loaded result={top}>
            {() =>
              listedRows.length > 0 ? (
                <Table label="Largest values" columns={columns} rows={listedRows} getKey={(row) => row.value} />
              ) : (
                <EmptyNotice>No traffic matches.</EmptyNotice>
              )
            }
          </Loaded>
        </Panel>
      )}
      {hasHeavyUsers && <HeavyUsersPanel timeline={timeline} />}
    </TimelinePage>
  );
}
