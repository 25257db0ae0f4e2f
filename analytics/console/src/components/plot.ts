// Drawing a chart's axes and series on a canvas.

import uPlot from "uplot";
import type { Formatter } from "../format.ts";
import { formatWallTime } from "../time.ts";

/** The margins around the plot area, in CSS pixels. The chart's overlay has the same ones. */
export const PLOT_INSETS = { top: 10, right: 16, bottom: 26, left: 72 };
const AXIS_FONT = "11px system-ui, sans-serif";
const MAX_WINDOWS_WITH_POINTS = 48;
const dayFormat = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short", timeZone: "UTC" });

export interface Series {
  label: string;
  /** One for each window. Null is a gap. */
  values: (number | null)[];
  /** The name of a CSS variable, such as `series-1`. */
  color: string;
  isDashed?: boolean;
}

export interface PlotOptions {
  /** `stacked` and `areas` draw a step for each window, and `lines` a point at its middle. */
  kind: "stacked" | "areas" | "lines";
  boundaries: number[];
  series: Series[];
  formatAxis: Formatter;
  /** The axis reaches at least this value, so that noise does not look like a fault. */
  minAxisMax?: number;
  zone: string;
}

function formatTick(time: number, zone: string): string {
  const wallTime = formatWallTime(time, zone);
  return wallTime.endsWith("T00:00:00") ? dayFormat.format(Date.parse(`${wallTime}Z`)) : wallTime.slice(11, 16);
}

/** Returns the series with cumulative values, the top one first, which is the order of drawing. */
function stackSeries(series: Series[]): Series[] {
  const totals: number[] = [];
  const addToTotal = (value: number | null, index: number) =>
    value === null ? null : (totals[index] = (totals[index] ?? 0) + value);
  return series.map((item) => ({ ...item, values: item.values.map(addToTotal) })).toReversed();
}

export function createPlot(container: HTMLElement, options: PlotOptions): uPlot {
  const { kind, boundaries, formatAxis, minAxisMax = 0, zone } = options;
  const style = getComputedStyle(container);
  const getColor = (name: string) => style.getPropertyValue(`--${name}`).trim();
  const series = kind === "stacked" ? stackSeries(options.series) : options.series;
  const isStepped = kind !== "lines";
  // A step is two points, so that it spans its window even beside a gap.
  const times = boundaries
    .slice(1)
    .flatMap((end, index) => (isStepped ? [boundaries[index]!, end] : (boundaries[index]! + end) / 2));

  const describeSeries = ({ color, values, isDashed }: Series): uPlot.Series => {
    const stroke = getColor(color);
    const isIsolated = (index: number) => (values[index - 1] ?? values[index + 1] ?? null) === null;
    const hasPoint = (index: number) =>
      values[index] !== null && (isIsolated(index) || (!isDashed && values.length <= MAX_WINDOWS_WITH_POINTS));
    return {
      stroke,
      width: kind === "stacked" ? 0 : 1.5,
      dash: isDashed ? [5, 4] : undefined,
      fill: isDashed || kind === "lines" ? undefined : kind === "stacked" ? stroke : `${stroke}30`,
      points: {
        show: false,
        size: 5,
        fill: stroke,
        filter: isStepped ? null : () => [...values.keys()].filter(hasPoint),
      },
    };
  };
  const axis = {
    stroke: getColor("muted"),
    font: AXIS_FONT,
    ticks: { show: false },
    grid: { stroke: getColor("grid"), width: 1 },
  };
  const getValueRange = (_: uPlot, min: number | null, max: number | null): uPlot.Range.MinMax => [
    Math.min(0, min ?? 0),
    Math.max(1.08 * (max ?? 0), minAxisMax) || 1,
  ];
  const plotOptions: uPlot.Options = {
    width: container.clientWidth,
    height: container.clientHeight,
    padding: [PLOT_INSETS.top, PLOT_INSETS.right, 0, 0],
    ms: 1,
    tzDate: (time) => uPlot.tzDate(new Date(time), zone),
    legend: { show: false },
    cursor: { show: false },
    scales: { x: { range: [boundaries[0]!, boundaries.at(-1)!] }, y: { range: getValueRange } },
    axes: [
      {
        ...axis,
        size: PLOT_INSETS.bottom,
        space: 64,
        values: (_, ticks) => ticks.map((time) => formatTick(time, zone)),
      },
      { ...axis, size: PLOT_INSETS.left, space: 36, values: (_, ticks) => ticks.map(formatAxis) },
    ],
    series: [{}, ...series.map(describeSeries)],
  };
  const columns = series.map(({ values }) => (isStepped ? values.flatMap((value) => [value, value]) : values));
  return new uPlot(plotOptions, [times, ...columns], container);
}
