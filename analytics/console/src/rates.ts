// The peak, 95th percentile and busy hour of a series of byte counts.

import { HOUR } from "./time.ts";

export interface RateInterval {
  start: number;
  end: number;
  /** In bit/s. */
  rate: number;
}

export interface RateSummary {
  peak: RateInterval;
  /** By nearest rank, as in burstable billing. */
  percentile95: number;
  /** The consecutive 60 minutes with the most bytes, if there are so many. */
  busyHour?: RateInterval;
}

/**
 * `samples` are windows of `period` in ascending order. One that is missing between two others had no traffic. Those
 * that end after `dataEnd` are incomplete, and ignored.
 */
export function summarizeRates(
  samples: { start: number; bytes: number }[],
  period: number,
  dataEnd: number,
): RateSummary | undefined {
  const closed = samples.filter(({ start }) => start + period <= dataEnd);
  if (closed.length === 0) return undefined;
  const getIndex = (start: number) => Math.round((start - closed[0]!.start) / period);
  const rates = Array.from({ length: getIndex(closed.at(-1)!.start) + 1 }, () => 0);
  for (const { start, bytes } of closed) rates[getIndex(start)]! += (8000 * bytes) / period;

  const findBusiest = (length: number) => {
    let busiest: RateInterval | undefined;
    for (let index = 0; index + length <= rates.length; index++) {
      const rate = rates.slice(index, index + length).reduce((sum, value) => sum + value) / length;
      const start = closed[0]!.start + index * period;
      if (!busiest || rate > busiest.rate) busiest = { start, end: start + length * period, rate };
    }
    return busiest;
  };
  const percentile95 = rates.toSorted((left, right) => left - right)[Math.ceil((95 * rates.length) / 100) - 1]!;
  return { peak: findBusiest(1)!, percentile95, busyHour: findBusiest(HOUR / period) };
}
