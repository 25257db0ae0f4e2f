// Round trips and loss by any dimension, worst first.

import { Swatch, getSeriesColor } from "../components/chart.tsx";
import { DimensionTabs, useDimensions } from "../components/dimensions.tsx";
import { TimelinePage } from "../components/page.tsx";
import { DownloadButton, EmptyNotice, Loaded, Panel, Tiles } from "../components/panel.tsx";
import { QualityCharts, createQualityColumns } from "../components/quality.tsx";
import { type Column, Table } from "../components/table.tsx";
import { type Formatter, formatPercent, formatRoundTrip } from "../format.ts";
import { Link, buildChangedUrl, getChoice, getParameter } from "../location.tsx";
import { type Quality, type Side, getLoss } from "../quality.ts";
import { getDimensionLabel } from "../session.ts";
import { type WindowRow, choosePeriod, groupByWindow, useRows, useTimeline } from "../timeline.ts";
import { MAX_DOWNLOAD_ROWS } from "./usage.tsx";

/** Their values are places in the access network or devices. The others are judged by the remote side. */
const ACCESS_DIMENSIONS = ["cell", "nas", "region", "terminal"];
const REMOTE_DIMENSIONS = ["service", "remote_network"];
const CHARTED_VALUE_COUNT = 4;
const LISTED_VALUE_COUNT = 25;

type ValueRow = Quality & { value: string };
export type QualityRow = ValueRow & WindowRow;

const formatOptional = (value: number | null | undefined, format: Formatter) =>
  typeof value === "number" ? format(value) : value;

export function QualityPage() {
  const every = choosePeriod();
  const timeline = useTimeline({ every, jobs: [`quality_${every}`] });
  const {
    dimensions,
    dimension,
    result: dimensionResult,
  } = useDimensions(timeline, [...ACCESS_DIMENSIONS.slice(0, 2), ...REMOTE_DIMENSIONS]);
  const side: Side = ACCESS_DIMENSIONS.includes(dimension ?? "nas") ? "access" : "remote";
  const measures = [
    ...createQualityColumns("access", side === "access"),
    ...createQualityColumns("remote", side === "remote"),
  ];
  const by =
    getChoice(
      "by",
      measures.map((measure) => measure.by),
    ) ?? side;

  const network = useRows<ValueRow>(timeline, "quality/top", { dimension: "all" });
  const networkWindows = useRows<QualityRow>(timeline, "quality", {});
  const worst = useRows<ValueRow>(
    timeline,
    "quality/top",
    dimension ? { dimension, by, limit: LISTED_VALUE_COUNT } : null,
  );
  const selectedValue = getParameter("value");
  const chartedValues =
    selectedValue === null
      ? (worst.data?.slice(0, CHARTED_VALUE_COUNT).map(({ value }) => value) ?? [])
      : [selectedValue];
  const charted = useRows<QualityRow>(
    timeline,
    "quality",
    dimension && chartedValues.length > 0 ? { dimension, series: chartedValues.toSorted() } : null,
  );

  const getWindows = (rows?: QualityRow[]) => groupByWindow(timeline, rows).map(([row]) => row);
  const series = [
    ...chartedValues.map((value, index) => ({
      label: value,
      color: getSeriesColor(index),
      windows: getWindows(charted.data?.filter((row) => row.value === value)),
    })),
    { label: "Whole network", color: "series-other", isDashed: true, windows: getWindows(networkWindows.data) },
  ];
  const hasNoDimension = dimensionResult.data !== undefined && !dimension;
  const isComplete = charted.data !== undefined || worst.data?.length === 0 || hasNoDimension;
  const result = {
    data: isComplete ? networkWindows.data : undefined,
    error: dimensionResult.error ?? network.error ?? networkWindows.error ?? charted.error,
  };

  const total = network.data && (network.data[0] ?? null);
  const tiles = (["access", "remote"] as const).flatMap((name) => {
    const [label, tail] = [name === "access" ? "Access" : "Remote", total?.[`${name}_rtt_p95_us`]];
    return [
      {
        label: `${label} round trip`,
        figure: formatOptional(total && total[`${name}_rtt_p50_us`], formatRoundTrip),
        detail: tail && `median; p95 is ${formatRoundTrip(tail)}`,
      },
      {
        label: `${label} loss`,
        figure: formatOptional(total && getLoss(total, name), formatPercent),
        detail: name === "access" ? "from the probe to subscribers" : "from the probe to servers",
      },
    ];
  });
  const renderValue = ({ value }: ValueRow) => (
    <>
      <Swatch color={chartedValues.includes(value) ? getSeriesColor(chartedValues.indexOf(value)) : "grid"} />
      <Link
        href={buildChangedUrl({ dimension, value: value === selectedValue ? null : value })}
        title={`Chart ${value}`}
        aria-current={value === selectedValue}
      >
        {value}
      </Link>
    </>
  );
  const columns: Column<ValueRow>[] = [
    { label: getDimensionLabel(dimension ?? ""), render: renderValue },
    ...measures.map((measure) => ({
      ...measure,
      isRanked: measure.by === by,
      rankUrl: buildChangedUrl({ by: measure.by === by ? null : measure.by }),
    })),
  ];
  const note =
    by === side &&
    `Ranked by the worse of ${side} p95 round trip and ${side} loss, each relative to its threshold. Select a row to chart it, or a column to rank by it.`;
  const download = (
    <DownloadButton
      fileName={`quality-by-${dimension}.csv`}
      path="quality/top"
      query={{ ...timeline.query, dimension, by, limit: MAX_DOWNLOAD_ROWS }}
    />
  );
  return (
    <TimelinePage title="Quality" timeline={timeline}>
      {total === null ? (
        <Panel title="No measurements" isWide>
          <EmptyNotice>No flow record in this range has a round trip or TCP packets.</EmptyNotice>
        </Panel>
      ) : (
        <>
          <DimensionTabs dimensions={dimensions} selected={dimension} />
          <Tiles tiles={tiles} />
          <QualityCharts side={by.startsWith("access") ? "access" : "remote"} {...{ timeline, result, series }} />
          {!hasNoDimension && (
            <Panel title="Worst first" isWide note={note} tools={download}>
              <Loaded result={worst}>
                {(rows) => <Table label="Worst first" columns={columns} rows={rows} getKey={(row) => row.value} />}
              </Loaded>
            </Panel>
          )}
        </>
      )}
    </TimelinePage>
  );
}
