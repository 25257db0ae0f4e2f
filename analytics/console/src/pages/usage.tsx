// Users, requests and bytes: of the network with its top lists, or of one value of a dimension.

import { Chart, getSeriesColor } from "../components/chart.tsx";
import { TimelinePage } from "../components/page.tsx";
import { DownloadButton, Loaded, Panel, Select, Tiles } from "../components/panel.tsx";
import { BarCell, Table, createNumberColumn } from "../components/table.tsx";
import { type Formatter, divide, formatBytes, formatCompact, formatCount, maxBy, sumBy } from "../format.ts";
import { Link, buildPageUrl, changeParameters, getChoice, getParameter, listKeys } from "../location.tsx";
import { getDimensionLabel } from "../session.ts";
import { PERIOD_LABELS } from "../time.ts";
import {
  type Timeline,
  type UsageRow,
  choosePeriod,
  fillIdleWindows,
  sumByWindow,
  useRows,
  useTimeline,
} from "../timeline.ts";

const TOP_DIMENSIONS = ["domain", "service", "terminal", "cell"];
const RANKING_LABELS = { bytes: "traffic", users: "users", requests: "requests" };
export const MAX_DOWNLOAD_ROWS = 100_000;

type Measure = "users" | "domains" | "requests" | "bytes_up" | "bytes_down";
type TopRow = Record<"peak_users" | "requests" | "bytes_up" | "bytes_down", number> & { value: string };

const getRanking = () => getChoice("by", listKeys(RANKING_LABELS)) ?? "bytes";

function TopPanel({ timeline, dimension }: { timeline: Timeline; dimension: string }) {
  const by = getRanking();
  const result = useRows<TopRow>(timeline, "top", { dimension, by });
  if (result.data?.length === 0) return null;
  const getSize = (row: TopRow) =>
    ({ bytes: row.bytes_up + row.bytes_down, users: row.peak_users, requests: row.requests })[by];
  const renderValue = (row: TopRow) => (
    <BarCell ratio={divide(getSize(row), getSize(result.data![0]!))}>
      <Link href={buildPageUrl({ dimension, value: row.value, every: getParameter("every") })} title={row.value}>
        {row.value}
      </Link>
    </BarCell>
  );
  const columns = [
    { label: getDimensionLabel(dimension), render: renderValue },
    createNumberColumn<TopRow>("Peak users", (row) => row.peak_users, formatCount, {
      isSecondary: true,
      isRanked: by === "users",
    }),
    createNumberColumn<TopRow>("Requests", (row) => row.requests, formatCount, {
      isSecondary: true,
      isRanked: by === "requests",
    }),
    createNumberColumn<TopRow>("Down", (row) => row.bytes_down, formatBytes),
    createNumberColumn<TopRow>("Up", (row) => row.bytes_up, formatBytes, { isSecondary: by !== "bytes" }),
  ];
  const [title, query] = [`Top ${dimension}s`, { ...timeline.query, dimension, by, limit: MAX_DOWNLOAD_ROWS }];
  return (
    <Panel title={title} tools={<DownloadButton fileName={`top-${dimension}s.csv`} path="top" query={query} />}>
      <Loaded result={result}>
        {(rows) => <Table label={title} columns={columns} rows={rows} getKey={(row) => row.value} />}
      </Loaded>
    </Panel>
  );
}

export function UsagePage() {
  const every = choosePeriod();
  const timeline = useTimeline({ every, jobs: [`usage_${every}`] });
  const [dimension, value] = [getParameter("dimension"), getParameter("value")];
  const valueResult = useRows<UsageRow>(timeline, "usage", dimension ? { dimension, value } : null);
  const result = dimension ? valueResult : { data: timeline.isLoaded ? timeline.totals : undefined };
  const rows = result.data;

  const formatTotal = (measure: Measure, format: Formatter) => rows && format(sumBy(rows, (row) => row[measure]));
  const renderChart = (
    name: string,
    measures: [Measure, string][],
    format = formatCount,
    formatAxis = formatCompact,
  ) => {
    const series = measures.map(([measure, label], index) => ({
      label,
      color: getSeriesColor(index),
      values: fillIdleWindows(
        timeline,
        sumByWindow(timeline, rows, (row) => row[measure]),
      ),
    }));
    const [title, query] = [`${name} per ${PERIOD_LABELS[every]}`, { ...timeline.query, dimension, value }];
    return (
      <Panel title={title} tools={<DownloadButton fileName={`usage-${every}.csv`} path="usage" query={query} />}>
        <Chart label={title} kind="areas" {...{ timeline, result, series, format, formatAxis }} />
      </Panel>
    );
  };
  return (
    <TimelinePage
      title={dimension ? value || "No value" : "Usage"}
      kind={dimension ? getDimensionLabel(dimension) : undefined}
      timeline={timeline}
    >
      <Tiles
        tiles={[
          {
            label: `Peak users per ${PERIOD_LABELS[every]}`,
            figure: rows && formatCount(maxBy(rows, (row) => row.users)),
          },
          { label: "Requests", figure: formatTotal("requests", formatCompact) },
          { label: "Downloaded", figure: formatTotal("bytes_down", formatBytes) },
          { label: "Uploaded", figure: formatTotal("bytes_up", formatBytes) },
        ]}
      />
      {renderChart("Users", [["users", "Users"]])}
      {renderChart(
        "Traffic",
        [
          ["bytes_down", "Down"],
          ["bytes_up", "Up"],
        ],
        formatBytes,
        formatBytes,
      )}
      {dimension ? (
        <>
          {renderChart("Requests", [["requests", "Requests"]])}
          {renderChart("Domains", [["domains", "Domains"]])}
        </>
      ) : (
        <>
          <div class="controls wide">
            <Select
              label="Top by"
              options={Object.entries(RANKING_LABELS)}
              value={getRanking()}
              onChange={(by) => changeParameters({ by })}
            />
          </div>
          {TOP_DIMENSIONS.map((name) => (
            <TopPanel key={name} timeline={timeline} dimension={name} />
          ))}
        </>
      )}
    </TimelinePage>
  );
}
