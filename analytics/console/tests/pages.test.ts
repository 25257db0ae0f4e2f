// Each page on the demo. Expected figures come from SQL over the records, not from the tables that the pages read.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { test } from "node:test";
import { formatBitRate, formatBytes, formatCount, formatPercent } from "../src/format.ts";
import { HOUR, MINUTE, formatMinute } from "../src/time.ts";
import {
  getChart,
  getDemo,
  getPanel,
  getTile,
  loadPage,
  openPage,
  readTable,
  readWindow,
  runSql,
  waitForLoad,
  waitForText,
  waitUntil,
} from "./fixture.ts";

const [CONGESTED_CELL, CONGESTED_SUBSCRIBER] = ["001-01-4103", "001010000001002"];
const [LOSSY_LINE, GAMING_LINE] = ["line17@isp.example", "line42@isp.example"];

type Ranked = { value: string; bytes: number };

test("Usage shows totals and top lists, each a link to its history", async (t) => {
  const demo = await getDemo();
  const page = await openPage(t, demo, `${demo.day}&every=1h`);
  const [total] = await runSql(
    demo,
    `SELECT sum(bytes) AS bytes, max(users) AS users FROM (
    SELECT sum(bytes_down) AS bytes, count(DISTINCT subscriber) AS users FROM records
    WHERE ${demo.inDay} AND type <> 'session' GROUP BY date_trunc('hour', time))`,
  );
  await waitForText(getTile(page, "Downloaded"), formatBytes(total!.bytes!));
  await waitForText(getTile(page, "Peak users per hour"), formatCount(total!.users!));
  const domains = await runSql<Ranked>(
    demo,
    `SELECT domain AS value, sum(bytes_down) AS bytes FROM records
    WHERE ${demo.inDay} AND domain IS NOT NULL GROUP BY 1 ORDER BY sum(bytes_down + bytes_up) DESC LIMIT 10`,
  );
  assert.deepEqual(
    (await readTable(page, "Top domains")).map((cells) => [cells[0], cells[3]]),
    domains.map(({ value, bytes }) => [value, formatBytes(bytes)]),
  );
  await page.getByRole("link", { name: domains[1]!.value }).click();
  await waitForText(getTile(page, "Downloaded"), formatBytes(domains[1]!.bytes));
  await page.goBack();
  await waitForText(getTile(page, "Downloaded"), formatBytes(total!.bytes!));
});

test("Traffic shows the 95th percentile, busy hour, unclassified share and heavy users", async (t) => {
  const demo = await getDemo();
  const page = await openPage(t, demo, `view=traffic&${demo.day}&every=1h`);
  const [expected] = await runSql(
    demo,
    `WITH windows AS (
      SELECT date_bin(INTERVAL '5 minutes', time) AS start, sum(bytes_down) / 37.5 AS rate,
        sum(bytes_down) FILTER (WHERE category IS NULL) / 37.5 AS unclassified_rate
      FROM records WHERE ${demo.inDay} GROUP BY 1)
    SELECT max(rate) AS peak, max(rate) FILTER (WHERE position = 274) AS percentile, max(hour_sum) / 12 AS busy_hour,
      sum(unclassified_rate) / sum(rate) AS unclassified
    FROM (SELECT *, row_number() OVER (ORDER BY rate) AS position, sum(rate) OVER (ORDER BY start ROWS 11 PRECEDING) AS hour_sum FROM windows)`,
  );
  await waitForText(getTile(page, "Peak"), formatBitRate(expected!.peak!));
  await waitForText(getTile(page, "95th percentile"), formatBitRate(expected!.percentile!));
  await waitForText(getTile(page, "Busy hour"), formatBitRate(expected!.busy_hour!));
  await waitForText(getTile(page, "Unclassified"), formatPercent(expected!.unclassified!));
  const heavyUsers = await runSql<Ranked>(
    demo,
    `SELECT subscriber AS value, sum(bytes_down) AS bytes FROM records
    WHERE ${demo.inDay} AND subscriber IS NOT NULL GROUP BY 1 ORDER BY sum(bytes_down + bytes_up) DESC NULLS LAST LIMIT 15`,
  );
  assert.deepEqual(
    (await readTable(page, "Heavy users")).map((cells) => [cells[0], cells[2]]),
    heavyUsers.map(({ value, bytes }) => [value, formatBytes(bytes)]),
  );
});

test("Traffic filters on the same dimension, on another, and through the records", async (t) => {
  const demo = await getDemo();
  const page = await openPage(t, demo, "view=jobs");
  for (const [dimension, filter, condition] of [
    ["category", "category!=video", "category <> 'video'"],
    ["application", "nas=bng-north&filter=ip_version=6", "nas = 'bng-north' AND client_ip LIKE '%:%'"],
    [
      "service",
      `cell=${CONGESTED_CELL}&filter=ip_version=4`,
      `cell = '${CONGESTED_CELL}' AND client_ip NOT LIKE '%:%'`,
    ],
  ]) {
    await loadPage(page, `view=traffic&${demo.day}&every=1h&dimension=${dimension}&filter=${filter}`);
    const [largest] = await runSql<Ranked & { hour_bytes: number | null }>(
      demo,
      `SELECT ${dimension} AS value, sum(bytes_down) AS bytes,
        sum(bytes_down) FILTER (WHERE to_unixtime(date_trunc('hour', time)) = ${(demo.start + HOUR) / 1000}) AS hour_bytes
      FROM records WHERE ${demo.inDay} AND ${condition} AND ${dimension} IS NOT NULL GROUP BY 1 ORDER BY 2 DESC LIMIT 1`,
    );
    const [firstRow] = await readTable(page, "Largest values");
    assert.deepEqual([firstRow![0], firstRow![3]], [largest!.value, formatBytes(largest!.bytes)]);
    const readout = await readWindow(getChart(page, "Bit rate"), 1);
    assert.ok(readout.includes(`${largest!.value} ${formatBitRate((largest!.hour_bytes ?? 0) / 450)}`), readout);
  }
});

test("Quality ranks the congested cell and the slow server first", async (t) => {
  const demo = await getDemo();
  const page = await openPage(t, demo, `view=quality&${demo.day}&every=1h`);
  const [cell] = await runSql(
    demo,
    `SELECT sum(retransmissions_down) * 1.0 / sum(packets_down) FILTER (WHERE protocol = 'tcp') AS loss,
    median(access_rtt_us) AS median FROM records WHERE ${demo.inDay} AND cell = '${CONGESTED_CELL}'`,
  );
  const [name, median, , loss] = (await readTable(page, "Worst first"))[0]!;
  assert.deepEqual([name, loss], [CONGESTED_CELL, formatPercent(cell!.loss!)]);
  assert.ok(
    Math.abs((1000 * parseFloat(median!)) / cell!.median! - 1) < 0.04,
    `${median} is not near ${cell!.median} us`,
  );
  for (const [tab, expected] of [
    ["Service", "Arcade"],
    ["Remote network", "Arcade Hosting"],
    ["NAS", "bng-harbour"],
  ]) {
    await page.getByRole("link", { name: tab!, exact: true }).click();
    if (tab === "NAS") await page.getByRole("link", { name: "Access loss" }).click();
    await waitUntil(async () => assert.equal((await readTable(page, "Worst first"))[0]![0], expected));
  }
});

test("Probes shows rates, loss, attribution and the outage, which every chart marks", async (t) => {
  const demo = await getDemo();
  const page = await openPage(t, demo, `view=probes&${demo.day}`);
  const probes = await runSql(
    demo,
    `SELECT probe, avg(flow_bytes) / 7.5 AS rate, sum(packets_lost) * 1.0 / sum(packets_received) AS loss,
    sum(flow_bytes_attributed) * 1.0 / sum(flow_bytes) AS attributed FROM records WHERE ${demo.inDay} AND type = 'health' GROUP BY 1 ORDER BY 1`,
  );
  assert.deepEqual(
    (await readTable(page, "Probes")).map((cells) => [cells[0], cells[2], cells[4], cells[5]]),
    probes.map((row) => [
      row.probe,
      formatBitRate(row.rate!),
      formatPercent(row.loss!),
      formatPercent(row.attributed!),
    ]),
  );
  const [start, end] = [10, 45].map((minutes) => formatMinute(demo.start + 16 * HOUR + minutes * MINUTE, "UTC"));
  assert.deepEqual((await readTable(page, "Outages")).at(-1), ["probe-fixed", "No reports", start, end, "35 min"]);
  for (const view of [
    "probes",
    "usage",
    "traffic",
    "quality",
    `subscriber&name=${LOSSY_LINE}`,
    "tables&table=usage_1h",
  ]) {
    await loadPage(page, `view=${view}&${demo.day}&every=1h`);
    const markCounts = await page
      .locator(".chart")
      .evaluateAll((charts) => charts.map((chart) => chart.querySelectorAll(".band.loss").length));
    assert.deepEqual(new Set(markCounts), new Set([2]), view);
  }
});

test("Subscriber finds each kind of identity, and names the cause", async (t) => {
  const demo = await getDemo();
  const page = await openPage(t, demo, `view=subscriber&${demo.day}`, { token: demo.tokens.support });
  for (const [search, name, expectedCause] of [
    ["00-00-5E-00-53-11", LOSSY_LINE, "Their line"],
    ["+44 7700 900002", CONGESTED_SUBSCRIBER, "Our network"],
    [GAMING_LINE, GAMING_LINE, "The servers"],
  ] as const) {
    await page.getByRole("searchbox").fill(search);
    await page.keyboard.press("Enter");
    await waitForText(page.locator("h1"), name);
    await waitForLoad(page);
    assert.deepEqual(await page.locator(".diagnoses section:has(.badge.bad) h2").allInnerTexts(), [expectedCause]);
    const [total] = await runSql(
      demo,
      `SELECT sum(bytes_down) AS bytes FROM records WHERE ${demo.inDay} AND subscriber = '${name}'`,
    );
    await waitForText(getPanel(page, "Account"), formatBytes(total!.bytes!));
  }
  await page.getByRole("searchbox").fill("203.0.113.1:3100");
  await page.getByLabel("Address held at").fill(formatMinute(demo.start + 3 * HOUR, "UTC").replace(" ", "T"));
  await page.keyboard.press("Enter");
  await page.locator(".figure").getByRole("link", { name: CONGESTED_SUBSCRIBER }).click();
  await waitForText(getPanel(page, "Account"), "447700900002");
});

test("Subscriber shows sessions, and the same figures by the hour and by five minutes", async (t) => {
  const demo = await getDemo();
  const page = await openPage(t, demo, "view=jobs");
  for (const [every, seconds] of [
    ["1h", 3600],
    ["5m", 300],
  ] as const) {
    await loadPage(page, `view=subscriber&name=${LOSSY_LINE}&${demo.day}&every=${every}`);
    const [first] = await runSql(
      demo,
      `SELECT sum(bytes_down) AS down, sum(bytes_down + bytes_up) FILTER (WHERE category = 'video') AS video,
        sum(retransmissions_down) * 1.0 / sum(packets_down) FILTER (WHERE protocol = 'tcp') AS loss
      FROM records WHERE subscriber = '${LOSSY_LINE}' AND to_unixtime(time) < ${demo.start / 1000 + seconds}`,
    );
    for (const [chart, expected] of [
      ["Rate", `Down ${formatBitRate((8 * first!.down!) / seconds)}`],
      ["Applications", `video ${formatBitRate((8 * first!.video!) / seconds)}`],
      ["Access loss", `This subscriber ${formatPercent(first!.loss!)}`],
    ]) {
      const readout = await readWindow(getChart(page, chart!), 0);
      assert.ok(readout.includes(expected!), `${expected} is not in ${readout}`);
    }
  }
  assert.deepEqual(
    (await readTable(page, "Sessions")).map((cells) => cells[2]),
    ["", ...Array(4).fill("Lost-Carrier")],
  );
});

test("each role sees its own pages and data, and its look-ups are audited", async (t) => {
  const demo = await getDemo();
  const page = await openPage(t, demo, "view=jobs", { token: null });
  const signIn = async (token: string) => {
    await page.getByLabel("Token").fill(token);
    await page.keyboard.press("Enter");
  };
  await signIn("not-a-valid-token");
  await waitForText(page.getByRole("alert"), "That token was refused");
  const bodies: Promise<string>[] = [];
  page.on(
    "response",
    (response) => response.url().includes("/api/subscriber?") && bodies.push(response.text().catch(() => "")),
  );
  for (const [role, pages, tools] of [
    ["viewer", "", null],
    ["support", "Subscriber", ""],
    ["analyst", "Subscriber,SQL", "Records"],
    ["admin", "Subscriber,SQL", "Records,Export,Erase…"],
  ] as const) {
    await signIn(demo.tokens[role]);
    await waitForText(page.locator("header"), `${role} · ${role}`);
    assert.equal((await page.locator("header nav a", { hasText: /Subscriber|SQL/ }).allInnerTexts()).join(), pages);
    await loadPage(page, "view=subscriber&name=line5@isp.example");
    if (tools === null) await waitForText(page.getByRole("alert"), "needs the role support");
    else
      assert.equal(
        (await getPanel(page, "Account").locator(".panel-head > :is(a, button)").allInnerTexts()).join(),
        tools,
      );
    if (role === "support") {
      const text = (await Promise.all(bodies)).join();
      assert.match(text, /category_bytes/);
      assert.doesNotMatch(text, /\w\.example(?<!@isp\.example)|\/packages/);
      await loadPage(page, "view=traffic&dimension=domain&filter=cell=001-01-4101");
      await waitForText(page.getByRole("alert"), "needs the role analyst");
    }
    await page.getByRole("button", { name: "Sign out" }).click();
    await waitForText(page.locator("h1"), "Sign in");
  }
  await signIn(demo.tokens.admin);
  await loadPage(page, "view=tables&table=access_audit&filter=subscriber=line5@isp.example&filter=action=subscriber");
  assert.deepEqual(
    (await readTable(page, "access_audit")).map((cells) => cells[1]),
    ["admin", "analyst", "support"],
  );
});

test("Jobs lists the jobs, and its CSV downloads", async (t) => {
  const page = await openPage(t, await getDemo(), "view=jobs");
  assert.ok((await readTable(page, "Jobs")).some(([job]) => job === "usage_1d"));
  const [download] = await Promise.all([
    page.waitForEvent("download"),
    page.getByRole("button", { name: "CSV" }).click(),
  ]);
  assert.match(await readFile(await download.path(), "utf8"), /^\ufeffjob,every,state/);
});
