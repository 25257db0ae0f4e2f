// The calculations that need no browser.

import assert from "node:assert/strict";
import { test } from "node:test";
import { formatBitRate, formatBytes, formatCount, formatPercent } from "../src/format.ts";
import { type Quality, diagnoseWindow, excludeSubscriber } from "../src/quality.ts";
import { summarizeRates } from "../src/rates.ts";
import { HOUR, MINUTE, formatWallTime, parseWallTime } from "../src/time.ts";

test("numbers keep three digits, and small ones do not become zero", () => {
  assert.deepEqual([0, 923, 999_600, 35.54e9].map(formatBytes), ["0 B", "923 B", "1 MB", "35.5 GB"]);
  assert.deepEqual([1e-7, 1_234_567].map(formatCount), ["0.0000001", "1,234,567"]);
  assert.deepEqual([0, 1e-6, 0.0351, 1].map(formatPercent), ["0%", "<0.01%", "3.51%", "100%"]);
  assert.equal(formatBitRate(1.5e6), "1.5 Mbit/s");
});

test("wall times round-trip through a year of transitions", () => {
  for (const zone of ["Europe/Berlin", "Australia/Lord_Howe", "America/St_Johns", "+05:30"]) {
    for (let time = Date.UTC(2026, 0); time < Date.UTC(2027, 0); time += 7 * HOUR + 10 * MINUTE) {
      const text = formatWallTime(time, zone);
      assert.equal(formatWallTime(parseWallTime(text, zone), zone), text);
    }
  }
  assert.equal(parseWallTime("2026-10-25T02:30", "Europe/Berlin"), Date.parse("2026-10-25T00:30Z"));
});

test("rates count a missing window as idle, and ignore the open one", () => {
  const period = 5 * MINUTE;
  // Window `index` has `index` bit/s.
  const samples = Array.from({ length: 101 }, (_, index) => ({
    start: index * period,
    bytes: (index * 300) / 8,
  })).toSpliced(97, 1);
  const { peak, percentile95, busyHour } = summarizeRates(samples, period, 100.5 * period)!;
  assert.deepEqual([peak.rate, percentile95, busyHour], [99, 93, { start: 85 * period, end: 97 * period, rate: 90.5 }]);
});

test("a symptom is the network's only if other lines have it", () => {
  const healthy: Quality = {
    tcp_packets_up: 0,
    tcp_packets_down: 10_000,
    retransmissions_up: 0,
    retransmissions_down: 0,
    sequence_gaps_up: 0,
    sequence_gaps_down: 0,
    access_rtt_p50_us: 1e4,
    access_rtt_p95_us: 2e4,
    remote_rtt_p50_us: 1e4,
    remote_rtt_p95_us: 2e4,
  };
  const [lossy, delayed, remote] = [
    { retransmissions_down: 400 },
    { access_rtt_p75_us: 2e5, access_rtt_p95_us: 3e5 },
    { sequence_gaps_down: 400 },
  ].map((fault) => ({ ...healthy, ...fault }));
  const findCauses = (...qualities: Parameters<typeof diagnoseWindow>) =>
    Object.entries(diagnoseWindow(...qualities))
      .flatMap(([cause, isDegraded]) => (isDegraded ? cause : []))
      .join();
  assert.equal(findCauses(healthy, lossy, remote), "");
  assert.equal(findCauses(lossy, delayed, healthy), "line");
  assert.equal(findCauses(lossy, excludeSubscriber({ ...lossy!, tcp_packets_down: 20_000 }, lossy), healthy), "line");
  assert.equal(findCauses(lossy, { ...healthy, retransmissions_down: 60 }, healthy), "line");
  assert.equal(findCauses(lossy, { ...healthy, retransmissions_down: 150 }, healthy), "network");
  assert.equal(findCauses(delayed, delayed, healthy), "network");
  assert.equal(findCauses(delayed, { ...delayed!, access_rtt_p75_us: 2e4 }, healthy), "line");
  assert.equal(findCauses(remote, healthy, healthy), "server");
  assert.equal(findCauses(remote, healthy, remote), "network");
  assert.deepEqual(diagnoseWindow(undefined, lossy, lossy), { line: null, network: null, server: null });
});
