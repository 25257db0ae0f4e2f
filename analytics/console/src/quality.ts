// Round trips and loss on each side of the probe, and which side a subscriber's fault is on.

import { divide } from "./format.ts";

export type Side = "access" | "remote";

const COUNTER_NAMES = [
  "tcp_packets_up",
  "tcp_packets_down",
  "retransmissions_up",
  "retransmissions_down",
  "sequence_gaps_up",
  "sequence_gaps_down",
] as const;
export type Counters = Record<(typeof COUNTER_NAMES)[number], number>;
export type Quality = Counters &
  Record<`${Side}_rtt_${"p50" | "p95"}_us`, number | null> &
  Partial<Record<`${Side}_rtt_p75_us`, number | null>>;

/** At these values a side is degraded. The server ranks by the same ones, and docs/dashboard.md lists them. */
export const LOSS_THRESHOLD = 0.01;
export const RTT_THRESHOLDS_US = { access: 200_000, remote: 300_000 };
/** A direction with fewer packets has no loss rate. */
const MIN_PACKET_COUNT = 200;

/** Returns the higher of the two directions' rates. */
export function getLoss(counters: Counters, side: Side): number | null {
  const [lostDown, lostUp] =
    side === "access"
      ? [counters.retransmissions_down, counters.sequence_gaps_up]
      : [counters.sequence_gaps_down, counters.retransmissions_up];
  const getRate = (lost: number, packets: number) => (packets >= MIN_PACKET_COUNT ? divide(lost, packets)! : []);
  const rates = [getRate(lostDown, counters.tcp_packets_down), getRate(lostUp, counters.tcp_packets_up)].flat();
  return rates.length > 0 ? Math.max(...rates) : null;
}

/** Returns null without a measurement. */
function isDegraded(quality: Quality | undefined, side: Side): boolean | null {
  const [loss, roundTrip] = [quality ? getLoss(quality, side) : null, quality?.[`${side}_rtt_p95_us`] ?? null];
  return loss === null && roundTrip === null
    ? null
    : (loss ?? 0) >= LOSS_THRESHOLD || (roundTrip ?? 0) >= RTT_THRESHOLDS_US[side];
}

/** Removes a subscriber's packets from those of its NAS or cell. Percentiles cannot be subtracted, and stay. */
export const excludeSubscriber = (group: Quality, own?: Counters): Quality => ({
  ...group,
  ...Object.fromEntries(COUNTER_NAMES.map((name) => [name, Math.max(0, group[name] - (own?.[name] ?? 0))])),
});

/**
 * Whether `group` has a symptom of `own`: its queue does not explain this line's loss. Half of the threshold suffices,
 * so that a shared fault near it is not blamed on one line, unless the line is over four times worse. The p75 keeps a
 * few slow lines or servers from counting.
 */
function sharesSymptom(own: Quality | undefined, group: Quality | undefined, side: Side): boolean {
  if (!own || !group) return false;
  const isShared = (ownValue: number, groupValue: number, threshold: number) =>
    ownValue >= threshold && groupValue >= Math.max(threshold / 2, ownValue / 4);
  return (
    isShared(getLoss(own, side) ?? 0, getLoss(group, side) ?? 0, LOSS_THRESHOLD) ||
    isShared(own[`${side}_rtt_p95_us`] ?? 0, group[`${side}_rtt_p75_us`] ?? 0, RTT_THRESHOLDS_US[side])
  );
}

export type Cause = "line" | "network" | "server";

/**
 * Returns whether each cause degraded one window, or null if the window cannot tell. `peers` are the other lines on the
 * subscriber's cell or NAS, and `network` is every line.
 */
export function diagnoseWindow(own?: Quality, peers?: Quality, network?: Quality): Record<Cause, boolean | null> {
  const [access, remote] = [isDegraded(own, "access"), isDegraded(own, "remote")];
  const [isAccessShared, isRemoteShared] = [sharesSymptom(own, peers, "access"), sharesSymptom(own, network, "remote")];
  return {
    line: access === null ? null : access && !isAccessShared,
    network: access === null && remote === null ? null : isAccessShared || isRemoteShared,
    server: remote === null ? null : remote && !isRemoteShared,
  };
}
