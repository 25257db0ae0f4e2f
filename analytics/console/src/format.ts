// Numbers as text. Units are decimal.

export type Formatter = (value: number) => string;

const SI_PREFIXES = ["", "k", "M", "G", "T", "P", "E"];
const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const grouped = new Intl.NumberFormat("en", {
  maximumSignificantDigits: 6,
  maximumFractionDigits: 0,
  roundingPriority: "morePrecision",
});
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

function formatWithPrefix(value: number, unit: string): string {
  const rounded = Number(value.toPrecision(3));
  const index = Math.min(Math.floor(Math.log10(Math.max(Math.abs(rounded), 1)) / 3), SI_PREFIXES.length - 1);
  return `${threeDigits.format(rounded / 1000 ** index)} ${SI_PREFIXES[index]}${unit}`;
}

export const formatBytes: Formatter = (bytes) => formatWithPrefix(bytes, "B");
export const formatBitRate: Formatter = (bitsPerSecond) => formatWithPrefix(bitsPerSecond, "bit/s");
export const formatPacketRate: Formatter = (packetsPerSecond) => formatWithPrefix(packetsPerSecond, "pps");
export const formatCount: Formatter = (count) => grouped.format(count);
export const formatCompact: Formatter = (count) => compact.format(count);
export const formatRoundTrip: Formatter = (micros) =>
  micros < 1e6 ? `${threeDigits.format(micros / 1e3)} ms` : `${threeDigits.format(micros / 1e6)} s`;

export const formatPercent: Formatter = (ratio) =>
  ratio > 0 && ratio < 1e-4 ? "<0.01%" : `${Number((ratio * 100).toFixed(ratio < 0.1 ? 2 : 1))}%`;

export function formatDuration(milliseconds: number): string {
  const seconds = Math.round(milliseconds / 1000);
  if (seconds < 60) return `${seconds} s`;
  if (seconds < 2 * 3600) return `${Math.round(seconds / 60)} min`;
  return seconds < 48 * 3600 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86_400)} days`;
}

export const pluralize = (count: number, noun: string) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;

export const sumBy = <T>(items: readonly T[], getValue: (item: T) => number | null | undefined) =>
  items.reduce((sum, item) => sum + (getValue(item) ?? 0), 0);

export const maxBy = <T>(items: readonly T[], getValue: (item: T) => number | null | undefined) =>
  items.reduce((max, item) => Math.max(max, getValue(item) ?? 0), 0);

/** Returns null if `denominator` is 0. */
export const divide = (numerator: number, denominator: number) => (denominator > 0 ? numerator / denominator : null);
