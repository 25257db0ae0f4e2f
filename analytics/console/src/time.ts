// Instants are milliseconds since 1970. A wall time is the same count on a zone's clock.

export const MINUTE = 60_000;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

export const PERIODS = { "5m": 5 * MINUTE, "1h": HOUR, "1d": DAY };
export type PeriodName = keyof typeof PERIODS;
export const PERIOD_LABELS = { "5m": "5 minutes", "1h": "hour", "1d": "day" };

export const BROWSER_ZONE = new Intl.DateTimeFormat().resolvedOptions().timeZone;
const offsetFormats = new Map<string, Intl.DateTimeFormat>();

function getOffset(time: number, zone: string): number {
  if (!offsetFormats.has(zone)) {
    offsetFormats.set(zone, new Intl.DateTimeFormat("en", { timeZone: zone, timeZoneName: "longOffset" }));
  }
  const [, sign, hours = 0, minutes = 0] = /GMT([+-])(\d+):(\d+)/.exec(offsetFormats.get(zone)!.format(time)) ?? [];
  return (sign === "-" ? -1 : 1) * (Number(hours) * HOUR + Number(minutes) * MINUTE);
}

export function isValidZone(zone: string): boolean {
  try {
    return Number.isFinite(getOffset(0, zone));
  } catch {
    return false;
  }
}

export const formatIsoTime = (time: number) => new Date(time).toISOString().replace(".000", "");

/** Returns `2026-03-01T10:00:00`, on the clock of `zone`. */
export const formatWallTime = (time: number, zone: string) =>
  new Date(time + getOffset(time, zone)).toISOString().slice(0, -5);

/** The inverse of `formatWallTime`. A time that occurs twice is its first occurrence, and invalid text gives NaN. */
export function parseWallTime(text: string, zone: string): number {
  const wallTime = Date.parse(`${text}Z`);
  if (Number.isNaN(wallTime)) return NaN;
  const [before, after] = [wallTime - DAY, wallTime + DAY].map((time) => wallTime - getOffset(time, zone));
  return [before!, after!].find((time) => time + getOffset(time, zone) === wallTime) ?? before!;
}

export const formatSecond = (time: number, zone: string) => formatWallTime(time, zone).replace("T", " ");
export const formatMinute = (time: number, zone: string) => formatSecond(time, zone).slice(0, -3);

/** Omits the date of `end` if it is that of `start`. */
export function formatTimeRange(start: number, end: number, zone: string): string {
  const [first, last] = [formatMinute(start, zone), formatMinute(end, zone)];
  return `${first} – ${first.slice(0, 10) === last.slice(0, 10) ? last.slice(11) : last}`;
}

/** Returns the index of the window that contains `time`, or -1. Window `i` is from `boundaries[i]` to the next. */
export function findWindow(boundaries: readonly number[], time: number): number {
  let [low, high] = [0, boundaries.length - 1];
  if (!(time >= boundaries[low]! && time < boundaries[high]!)) return -1;
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    [low, high] = boundaries[middle]! <= time ? [middle, high] : [low, middle];
  }
  return low;
}
