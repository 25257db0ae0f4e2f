// The windows that a page shows, and requests over them.

import { useState } from "preact/hooks";
import { type Result, fetchJson, fetchRows, usePolledResult, useResult } from "./api.ts";
import { type QueryValues, getChoice, getParameter, listKeys } from "./location.tsx";
import { DAY, HOUR, MINUTE, PERIODS, type PeriodName, findWindow, formatIsoTime } from "./time.ts";

export const RANGES = { "1h": HOUR, "6h": 6 * HOUR, "24h": DAY, "7d": 7 * DAY, "30d": 30 * DAY };
export type RangeName = keyof typeof RANGES;
export const REFRESH_DELAY_MS = 30_000;
const CATCH_UP_DELAY_MS = 3000;

export interface WindowRow {
  window_start: string;
}

export interface UsageRow extends WindowRow {
  users: number;
  domains: number;
  requests: number;
  bytes_up: number;
  bytes_down: number;
  loss: boolean;
}

export interface JobStatus {
  job: string;
  every: string;
  state: string;
  complete_until: string | null;
  lag_seconds: number;
  rows: number;
  last_error: string | null;
}

export interface TimeWindow {
  start: number;
  end: number;
  /** The length of the part that has data, in seconds, which is 0 after the newest record. */
  seconds: number;
  isOpen: boolean;
  hasLoss: boolean;
}

interface Windows {
  boundaries: number[];
  windows: TimeWindow[];
  /** The server's time. */
  now: number;
  newest: number | null;
  /** The end of the newest minute that has data. */
  dataEnd: number;
  totals: UsageRow[];
  laggingJobs: JobStatus[];
}

export interface TimelineOptions {
  /** The length of a window, such as `5m`. */
  every: string;
  /** The jobs that the page reads. */
  jobs: string[];
  /** The table with whose rows a relative range ends; by default the records. */
  table?: string;
  defaultRange?: RangeName;
  /** Each request is audited, so the page reloads only on request. */
  isAudited?: boolean;
}

/** Has no windows until it has loaded. */
export interface Timeline extends Windows, TimelineOptions {
  key: string;
  isLoaded: boolean;
  error?: Error;
  /** The parameters of a request over all windows. */
  query: QueryValues;
  /** Counts the calls of `reload`. */
  reloadCount: number;
  reload: () => void;
}

const NO_WINDOWS: Windows = {
  boundaries: [],
  windows: [],
  now: 0,
  newest: null,
  dataEnd: 0,
  totals: [],
  laggingJobs: [],
};

/** Returns the name of the relative range, or null if the URL has times. */
export const getRangeName = (defaultRange: RangeName = "24h") =>
  getParameter("from") ? null : (getChoice("range", listKeys(RANGES)) ?? defaultRange);

export function getRequestedDuration(defaultRange?: RangeName): number {
  const [name, end] = [getRangeName(defaultRange), getParameter("to")];
  return name ? RANGES[name] : (end ? Date.parse(end) : Date.now()) - Date.parse(getParameter("from")!);
}

/** Returns the period in the URL or, without one, the finest whose maximum duration holds the range. */
export function choosePeriod(maxDurations = { "5m": 2 * DAY, "1h": 14 * DAY }): PeriodName {
  const duration = getRequestedDuration();
  const automatic = duration <= maxDurations["5m"] ? "5m" : duration <= maxDurations["1h"] ? "1h" : "1d";
  return getChoice("every", listKeys(PERIODS)) ?? automatic;
}

const buildRangeQuery = (boundaries: number[]) =>
  boundaries.length > 0 ? { from: formatIsoTime(boundaries[0]!), to: formatIsoTime(boundaries.at(-1)!) } : {};

async function loadWindows(query: QueryValues, options: TimelineOptions, signal: AbortSignal): Promise<Windows> {
  const [{ boundaries, now, newest }, jobs] = await Promise.all([
    fetchJson<Pick<Windows, "boundaries" | "now" | "newest">>("windows", query, signal),
    fetchRows<JobStatus>("jobs", {}, signal),
  ]);
  const usagePeriod = Object.hasOwn(PERIODS, options.every) ? options.every : "5m";
  const totals = await fetchRows<UsageRow>("usage", { ...buildRangeQuery(boundaries), every: usagePeriod }, signal);
  // A flow record has the bytes of its whole minute.
  const dataEnd = (Math.floor((options.table ? now : Math.min(now, newest ?? 0)) / MINUTE) + 1) * MINUTE;
  const windows = boundaries.slice(1).map((end, index) => {
    const start = boundaries[index]!;
    const seconds = Math.max(0, Math.min(end, dataEnd) - start) / 1000;
    return { start, end, seconds, isOpen: start < dataEnd && dataEnd < end, hasLoss: false };
  });
  for (const start of totals.filter((row) => row.loss).map((row) => Date.parse(row.window_start))) {
    for (
      let index = findWindow(boundaries, start);
      (windows[index]?.start ?? Infinity) < start + PERIODS["5m"];
      index++
    ) {
      windows[index]!.hasLoss = true;
    }
  }
  const laggingJobs = jobs.filter(({ job, state }) => state !== "current" && options.jobs.includes(job));
  return { boundaries, windows, now, newest, dataEnd, totals, laggingJobs };
}

export function useTimeline(options: TimelineOptions): Timeline {
  const { every, table } = options;
  const query = {
    every,
    table,
    range: getRangeName(options.defaultRange),
    from: getParameter("from"),
    to: getParameter("to"),
  };
  const [key, [reloadCount, setReloadCount]] = [JSON.stringify(query), useState(0)];
  const getDelay = (windows?: Windows) => {
    if (options.isAudited) return null;
    return windows?.laggingJobs.some(({ state }) => state === "behind") ? CATCH_UP_DELAY_MS : REFRESH_DELAY_MS;
  };
  const { data, error } = usePolledResult(key, (signal) => loadWindows(query, options, signal), getDelay, reloadCount);
  return {
    ...options,
    ...(data ?? NO_WINDOWS),
    key,
    isLoaded: data !== undefined,
    error,
    query: { every, ...buildRangeQuery(data?.boundaries ?? []) },
    reloadCount,
    reload: () => setReloadCount((count) => count + 1),
  };
}

/**
 * Loads data over the timeline, and again with each refresh of it. `request` identifies the data, and is null until it is
 * known. An audited request is not repeated by the periodic refresh.
 */
export function useTimelineData<T>(
  timeline: Timeline,
  request: unknown,
  load: (signal: AbortSignal) => Promise<T>,
  isAudited = false,
): Result<T> {
  const key = timeline.isLoaded && request !== null ? JSON.stringify([timeline.key, request]) : null;
  return useResult(key, load, isAudited && !timeline.isAudited ? timeline.reloadCount : timeline.now);
}

export function useRows<T>(
  timeline: Timeline,
  path: string,
  query: QueryValues | null,
  isAudited = false,
): Result<T[]> {
  const load = (signal: AbortSignal) => fetchRows<T>(path, { ...timeline.query, ...query }, signal);
  return useTimelineData(timeline, query && [path, query], load, isAudited);
}

/** Returns the rows of each window. */
export function groupByWindow<T extends WindowRow>(timeline: Timeline, rows: readonly T[] = []): T[][] {
  const groups = timeline.windows.map((): T[] => []);
  for (const row of rows) groups[findWindow(timeline.boundaries, Date.parse(row.window_start))]?.push(row);
  return groups;
}

/** Returns a value for each window: the sum over its rows, or null if it has none. */
export const sumByWindow = <T extends WindowRow>(
  timeline: Timeline,
  rows: readonly T[] | undefined,
  getValue: (row: T) => number | null,
) =>
  groupByWindow(timeline, rows).map((group) => {
    const values = group.map(getValue).filter((value) => value !== null);
    return values.length > 0 ? values.reduce((sum, value) => sum + value) : null;
  });

/** Converts the bytes of each window to bit/s. */
export const toBitRates = (timeline: Timeline, bytes: (number | null)[]) =>
  timeline.windows.map(({ seconds }, index) =>
    bytes[index] === null || seconds === 0 ? null : (8 * bytes[index]!) / seconds,
  );

/** Replaces null by 0 in the windows in which the network had traffic. The others stay gaps. */
export function fillIdleWindows(timeline: Timeline, values: (number | null)[]): (number | null)[] {
  const totals = groupByWindow(timeline, timeline.totals);
  return values.map((value, index) => value ?? (totals[index]!.length > 0 ? 0 : null));
}
