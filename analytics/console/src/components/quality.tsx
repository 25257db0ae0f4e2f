// Round trips and loss as table columns and charts.

import type { Result } from "../api.ts";
import { formatPercent, formatRoundTrip } from "../format.ts";
import { LOSS_THRESHOLD, type Quality, RTT_THRESHOLDS_US, type Side, getLoss } from "../quality.ts";
import type { Timeline } from "../timeline.ts";
import { Chart, type Series } from "./chart.tsx";
import { Panel } from "./panel.tsx";
import type { Column } from "./table.tsx";

const SIDE_LABELS = { access: "Access", remote: "Remote" };
const MIN_RTT_AXIS_US = 50_000;

function listMeasures(side: Side) {
  const [label, rttThreshold] = [SIDE_LABELS[side], RTT_THRESHOLDS_US[side]];
  const getPercentile = (name: "p50" | "p95") => (quality: Quality) => quality[`${side}_rtt_${name}_us`];
  return {
    median: {
      by: `${side}_rtt_p50_us`,
      label: `${label} RTT, median`,
      getValue: getPercentile("p50"),
      format: formatRoundTrip,
      threshold: rttThreshold,
    },
    tail: {
      by: `${side}_rtt_p95_us`,
      label: `${label} RTT, p95`,
      getValue: getPercentile("p95"),
      format: formatRoundTrip,
      threshold: rttThreshold,
    },
    loss: {
      by: `${side}_loss`,
      label: `${label} loss`,
      getValue: (quality: Quality) => getLoss(quality, side),
      format: formatPercent,
      threshold: LOSS_THRESHOLD,
    },
  };
}

/** Each column's `by` is its name in the API. A narrow screen shows the p95 and the loss, if `isPrimary`. */
export function createQualityColumns(side: Side, isPrimary: boolean): (Column<Quality> & { by: string })[] {
  return Object.entries(listMeasures(side)).map(([name, { by, label, getValue, format, threshold }]) => {
    const render = (row: Quality) => {
      const value = getValue(row);
      if (value === null) return "–";
      return value >= threshold ? (
        <b class="badge bad" title={`At or above ${format(threshold)}`}>
          {format(value)}
        </b>
      ) : (
        format(value)
      );
    };
    return { by, label, render, isNumber: true, isSecondary: !isPrimary || name === "median" };
  });
}

export type QualitySeries = Omit<Series, "values"> & { windows: (Quality | undefined)[] };

interface QualityChartsProps {
  side: Side;
  timeline: Timeline;
  result: Result<unknown>;
  series: QualitySeries[];
}

export function QualityCharts({ side, timeline, result, series }: QualityChartsProps) {
  const { tail, loss } = listMeasures(side);
  return [tail, loss].map(({ label, getValue, format }) => {
    const lines = series.map((item) => ({
      ...item,
      values: item.windows.map((quality) => (quality ? getValue(quality) : null)),
    }));
    const minAxisMax = label === loss.label ? LOSS_THRESHOLD : MIN_RTT_AXIS_US;
    return (
      <Panel key={label} title={label}>
        <Chart kind="lines" series={lines} {...{ label, timeline, result, format, minAxisMax }} />
      </Panel>
    );
  });
}
