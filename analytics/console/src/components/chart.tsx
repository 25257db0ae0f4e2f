// A chart over the timeline's windows, which pointer, touch and keyboard can read and zoom.

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Result } from "../api.ts";
import type { Formatter } from "../format.ts";
import { changeParameters } from "../location.tsx";
import { getZone } from "../session.ts";
import { findWindow, formatIsoTime, formatTimeRange } from "../time.ts";
import type { TimeWindow, Timeline } from "../timeline.ts";
import { ErrorNotice } from "./panel.tsx";
import { PLOT_INSETS, type PlotOptions, type Series, createPlot } from "./plot.ts";

export type { Series };
export const KEYBOARD_HELP_ID = "chart-keys";
const MIN_DRAG_PIXELS = 8;
const PALETTE_SIZE = 8;

export const getSeriesColor = (index: number) => `series-${(index % PALETTE_SIZE) + 1}`;

export const Swatch = ({ color, isDashed }: Pick<Series, "color" | "isDashed">) => (
  <i class={isDashed ? "swatch dashed" : "swatch"} style={{ color: `var(--${color})` }} />
);

interface ChartProps extends Pick<PlotOptions, "kind" | "series" | "minAxisMax"> {
  label: string;
  timeline: Timeline;
  /** The request that the series come from. */
  result: Result<unknown>;
  format: Formatter;
  formatAxis?: Formatter;
  isTall?: boolean;
}

/** Returns the first and last index of each run of windows that match. */
function findRuns(windows: TimeWindow[], isMatch: (window: TimeWindow) => boolean): [number, number][] {
  const runs: [number, number][] = [];
  for (const index of [...windows.keys()].filter((candidate) => isMatch(windows[candidate]!))) {
    if (runs.at(-1)?.[1] === index - 1) runs.at(-1)![1] = index;
    else runs.push([index, index]);
  }
  return runs;
}

function Canvas({ options }: { options: PlotOptions }) {
  const container = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    let plot: ReturnType<typeof createPlot> | undefined;
    const draw = () => {
      plot?.destroy();
      plot = createPlot(container.current!, options);
    };
    const [observer, colorScheme] = [new ResizeObserver(draw), matchMedia("(prefers-color-scheme: dark)")];
    observer.observe(container.current!);
    colorScheme.addEventListener("change", draw);
    return () => {
      observer.disconnect();
      colorScheme.removeEventListener("change", draw);
      plot?.destroy();
    };
  }, [options.series, options.zone]);
  return <div class="canvas" ref={container} />;
}

export function Chart({
  label,
  timeline,
  result,
  kind,
  series,
  format,
  formatAxis = format,
  minAxisMax,
  isTall,
}: ChartProps) {
  const { boundaries, windows } = timeline;
  // Times, not indexes, so that a refresh that shifts the windows keeps the position.
  const [cursorTime, setCursorTime] = useState(NaN);
  const [anchorTime, setAnchorTime] = useState(NaN);
  const dragStartX = useRef(0);
  const [cursor, anchor, zone] = [findWindow(boundaries, cursorTime), findWindow(boundaries, anchorTime), getZone()];
  const isLoaded = timeline.isLoaded && result.data !== undefined;
  const hasValues = (index: number) => series.some(({ values }) => (values[index] ?? null) !== null);
  const lastClosed = windows.findLastIndex(({ isOpen }, index) => !isOpen && hasValues(index));
  const shownIndex =
    cursor >= 0 ? cursor : lastClosed >= 0 ? lastClosed : windows.findLastIndex((_, index) => hasValues(index));
  const shown = isLoaded ? windows[shownIndex] : undefined;

  const zoom = (first: number, last: number) => {
    const [from, to] = [boundaries[Math.min(first, last)]!, boundaries[Math.max(first, last) + 1]!].map(formatIsoTime);
    setAnchorTime(NaN);
    changeParameters({ range: null, every: null, from, to });
  };
  const getPointerTime = (event: PointerEvent) => {
    const { left, width } = (event.currentTarget as HTMLElement).getBoundingClientRect();
    const ratio = Math.min(Math.max((event.clientX - left) / width, 0), 1);
    return boundaries[0]! + ratio * (boundaries.at(-1)! - 1 - boundaries[0]!);
  };
  const handlePointerDown = (event: PointerEvent) => {
    if (event.button !== 0) return;
    (event.currentTarget as HTMLElement).setPointerCapture(event.pointerId);
    dragStartX.current = event.clientX;
    setCursorTime(getPointerTime(event));
    setAnchorTime(getPointerTime(event));
  };
  const handlePointerUp = (event: PointerEvent) => {
    const isDrag = anchor >= 0 && Math.abs(event.clientX - dragStartX.current) >= MIN_DRAG_PIXELS;
    if (isDrag) zoom(anchor, findWindow(boundaries, getPointerTime(event)));
    setAnchorTime(NaN);
  };
  const handleKeyDown = (event: KeyboardEvent) => {
    if (!shown || event.altKey || event.ctrlKey || event.metaKey) return;
    const pageSize = Math.ceil(windows.length / 12);
    const steps: Record<string, number> = {
      ArrowLeft: -1,
      ArrowRight: 1,
      PageUp: -pageSize,
      PageDown: pageSize,
      Home: -Infinity,
      End: Infinity,
    };
    const step = steps[event.key];
    if (step !== undefined) {
      setAnchorTime(event.shiftKey ? (windows[anchor] ?? shown).start : NaN);
      setCursorTime(windows[Math.min(Math.max(shownIndex + step, 0), windows.length - 1)]!.start);
    } else if (event.key === "Enter") {
      zoom(anchor >= 0 ? anchor : shownIndex, shownIndex);
    } else if (event.key === "Escape") {
      setAnchorTime(NaN);
    } else {
      return;
    }
    event.preventDefault();
  };

  const renderBand = (className: string, first: number, last: number) => {
    const toPercent = (time: number) => (100 * (time - boundaries[0]!)) / (boundaries.at(-1)! - boundaries[0]!);
    const [left, right] = [
      toPercent(boundaries[Math.min(first, last)]!),
      toPercent(boundaries[Math.max(first, last) + 1]!),
    ];
    return <div class={`band ${className}`} style={{ left: `${left}%`, width: `${right - left}%` }} />;
  };
  const formatValue = ({ values }: Series) =>
    shown && (values[shownIndex] ?? null) !== null ? format(values[shownIndex]!) : "–";
  const windowText = shown ? formatTimeRange(shown.start, shown.end, zone) : "";
  const flags = [shown?.hasLoss && "data was lost", shown?.isOpen && "still open"].filter(Boolean).join(", ");
  const { top, right, bottom, left } = PLOT_INSETS;
  return (
    <div class="chart">
      <ErrorNotice error={result.error} />
      <div
        class={isTall ? "plot tall" : "plot"}
        tabIndex={0}
        role="slider"
        aria-label={label}
        aria-describedby={KEYBOARD_HELP_ID}
        aria-busy={!isLoaded && !result.error}
        aria-valuemin={0}
        aria-valuemax={Math.max(windows.length - 1, 0)}
        aria-valuenow={Math.max(shownIndex, 0)}
        aria-valuetext={[windowText, flags, ...series.map((item) => `${item.label} ${formatValue(item)}`)]
          .filter(Boolean)
          .join("; ")}
        onKeyDown={handleKeyDown}
      >
        {isLoaded && <Canvas options={{ kind, boundaries, series, formatAxis, minAxisMax, zone }} />}
        <div
          class="overlay"
          style={{ inset: `${top}px ${right}px ${bottom}px ${left}px` }}
          onPointerDown={handlePointerDown}
          onPointerMove={(event) => setCursorTime(getPointerTime(event))}
          onPointerUp={handlePointerUp}
          onPointerCancel={() => setAnchorTime(NaN)}
          onPointerLeave={(event) => event.pointerType === "mouse" && setCursorTime(NaN)}
        >
          {findRuns(windows, ({ hasLoss }) => hasLoss).map((run) => renderBand("loss", ...run))}
          {findRuns(windows, ({ isOpen }) => isOpen).map((run) => renderBand("open", ...run))}
          {cursor >= 0 && renderBand("cursor", anchor >= 0 ? anchor : cursor, cursor)}
          {!shown && !result.error && <span class="muted">{isLoaded ? "No data in this range" : "Loading…"}</span>}
        </div>
      </div>
      <p class="readout">
        {windowText} {flags && <span class={shown?.hasLoss ? "warning" : ""}>({flags})</span>}
      </p>
      <ul class="legend">
        {series.map((item) => (
          <li key={item.label}>
            <Swatch {...item} />
            <span title={item.label}>{item.label}</span>
            <b>{formatValue(item)}</b>
          </li>
        ))}
      </ul>
    </div>
  );
}
