// The Tables and SQL pages, the range controls, a phone, the keyboard and accessibility, on the demo.

import assert from "node:assert/strict";
import { test } from "node:test";
import axe from "axe-core";
import type { Page } from "playwright-core";
import { formatBytes, formatCount } from "../src/format.ts";
import { HOUR, MINUTE, formatIsoTime, formatWallTime } from "../src/time.ts";
import {
  PHONE,
  getChart,
  getDemo,
  getPanel,
  getTile,
  getUrlParameter,
  loadPage,
  openPage,
  readTable,
  readWindow,
  runSql,
  waitForLoad,
  waitForText,
  waitUntil,
} from "./fixture.ts";

test("Tables charts one dimension of usage, and counts all records of the range", async (t) => {
  const demo = await getDemo();
  const page = await openPage(t, demo, `view=tables&table=usage_1h&${demo.day}`);
  const [first] = await runSql(
    demo,
    `SELECT count(DISTINCT subscriber) FILTER (WHERE type <> 'session') AS users,
      count(*) FILTER (WHERE to_unixtime(time) < ${demo.start / 1000 + 300}) AS row_count,
      count(*) FILTER (WHERE to_unixtime(time) < ${demo.start / 1000 + 300} AND probe = 'probe-fixed') AS health_count
    FROM records WHERE to_unixtime(time) < ${demo.start / 1000 + 3600}`,
  );
  assert.match(await readWindow(getChart(page, "users of usage_1h"), 0), new RegExp(`users ${first!.users}$`));

  await loadPage(page, `view=tables&table=records&${demo.day}`);
  const chart = getChart(page, "Rows of records");
  assert.match(await readWindow(chart, 0), new RegExp(`Rows ${formatCount(first!.row_count!)}$`));
  const portIndex = (await page.locator("th").allInnerTexts()).indexOf("client_port");
  assert.ok((await readTable(page, "records")).every((cells) => /^(\d{5}|null)$/.test(cells[portIndex]!)));
  await page.getByLabel("Filter", { exact: true }).selectOption("probe");
  await page.getByLabel("Value").fill("probe-fixed");
  await page.keyboard.press("Enter");
  await waitUntil(async () => assert.match(await readWindow(chart, 0), new RegExp(`Rows ${first!.health_count}$`)));

  // The middle of the probe's outage is a gap, with nothing drawn across it.
  const outageIndex = 16 * 12 + 5;
  const isDrawn = (index: number) =>
    chart.locator("canvas").evaluate(
      (canvas: HTMLCanvasElement, ratio) => {
        const { data } = canvas
          .getContext("2d")!
          .getImageData(72 + ratio * (canvas.width - 88), 0, 1, canvas.height - 30);
        return data.some((red, offset) => offset % 4 === 0 && data[offset + 3]! > 20 && data[offset + 2]! > red + 80);
      },
      (index + 0.5) / 288,
    );
  assert.deepEqual([await isDrawn(outageIndex - 12), await isDrawn(outageIndex)], [true, false]);
});

test("a range that is widened to whole windows says so, and a zoom is not widened", async (t) => {
  const demo = await getDemo();
  const [from, to] = [49, 119].map((minutes) => formatIsoTime(demo.start + minutes * MINUTE));
  const page = await openPage(t, demo, `from=${from}&to=${to}&every=1h`);
  await waitForText(page.getByRole("status"), "widened to whole windows");
  assert.equal(await page.getByLabel("From").inputValue(), formatWallTime(demo.start, "UTC").slice(0, 16));

  await loadPage(page, `from=${formatIsoTime(demo.start)}&to=${formatIsoTime(demo.start + 2 * HOUR)}`);
  const chart = getChart(page, "Traffic per 5 minutes");
  await readWindow(chart, 2);
  for (const key of ["Shift+ArrowRight", "Shift+ArrowRight", "Enter"]) await chart.press(key);
  const [start, end] = [10, 25].map((minutes) => formatIsoTime(demo.start + minutes * MINUTE));
  assert.deepEqual([getUrlParameter(page, "from"), getUrlParameter(page, "to")], [start, end]);
  const [total] = await runSql(
    demo,
    `SELECT sum(bytes_down) AS bytes FROM records WHERE time >= '${start}' AND time < '${end}'`,
  );
  await waitForText(getTile(page, "Downloaded"), formatBytes(total!.bytes!));
  assert.ok(await chart.evaluate((element) => element === document.activeElement));
});

test("the range fields survive wrong input, and editing one swallows no click or key", async (t) => {
  const demo = await getDemo();
  const page = await openPage(t, demo, `view=probes&${demo.day}&every=1h`);
  await page.getByLabel("From").fill("2999-01-01T00:00");
  await page.keyboard.press("Enter");
  await waitForText(page.getByRole("alert"), "From must be before To");
  await page.getByLabel("From").fill("2020-01-01T00:00");
  await page.getByLabel("To", { exact: true }).focus();
  await page.keyboard.type("01022020");
  assert.match(await page.getByLabel("To", { exact: true }).inputValue(), /^2020-01-02/);
  await page.getByRole("link", { name: "6h" }).click();
  assert.equal(getUrlParameter(page, "range"), "6h");
  for (const [query, message] of [
    ["from=2026-03-02&to=2026-03-01", "must be before"],
    ["from=noon", "is not a time"],
  ]) {
    await loadPage(page, query!);
    await waitForText(page.getByRole("alert"), message!);
    assert.equal(await page.locator("input[type=datetime-local]").count(), 2);
  }
});

test("a refresh keeps scroll and focus, and no old figure stays under a new range", async (t) => {
  const demo = await getDemo();
  const page = await openPage(t, demo, "range=1h", { hasFakeClock: true, viewport: { width: 1400, height: 500 } });
  await getPanel(page, "Top cells").getByRole("link").last().focus();
  const readPosition = () => page.evaluate(() => [scrollY > 0, scrollY, document.activeElement!.textContent]);
  const position = await readPosition();
  await Promise.all([page.waitForResponse(/top\?.*dimension=cell/), page.clock.fastForward(31_000)]);
  await waitForLoad(page);
  assert.deepEqual(await readPosition(), position.with(0, true));

  await page.route("**/api/**", (route) => route.abort());
  await page.clock.fastForward(31_000);
  await waitForText(page.getByRole("status"), "These figures are stale");
  // The server now never responds.
  await page.route("**/api/**", () => {});
  await page.getByRole("link", { name: "7d" }).click();
  await waitForText(getTile(page, "Downloaded"), "…");
  assert.equal(await page.locator("td, canvas").count(), 0);
});

test("SQL shows each column and value as it is, and only the latest result", async (t) => {
  const page = await openPage(t, await getDemo(), "view=sql&sql=SELECT 1");
  const editor = page.getByRole("textbox", { name: "SQL" });
  assert.deepEqual([await editor.inputValue(), await getPanel(page, "Result").count()], ["SELECT 1", 0]);
  const runQuery = async (sql: string) => {
    await editor.fill(sql);
    await editor.press("Control+Enter");
  };
  const slowResponse = Promise.withResolvers<void>();
  await page.route(
    "**/api/sql*",
    (route) => slowResponse.promise.then(() => route.fulfill({ json: { columns: [], rows: [] } })),
    { times: 1 },
  );
  await Promise.all([page.waitForRequest("**/api/sql*"), runQuery("SELECT 'slow'")]);
  await runQuery(
    `SELECT a.x, b.x, 0.0000001 AS "2", 2026 AS "1", 9007199254740993 AS n FROM (SELECT 8080 AS x) a, (SELECT 'b' AS x) b`,
  );
  await waitForText(getPanel(page, "Result"), "1 row");
  slowResponse.resolve();
  assert.deepEqual(await page.locator("th").allInnerTexts(), ["x", "x", "2", "1", "n"]);
  assert.deepEqual(await readTable(page, "Result"), [["8080", "b", "1.0e-7", "2026", "9007199254740993"]]);

  const longSql = `DELETE FROM records -- ${"long ".repeat(8000)}`;
  await runQuery(longSql);
  await waitForText(page.getByRole("alert"), "SQL is read-only");
  await page.reload();
  assert.equal(await editor.inputValue(), longSql);
  await editor.fill("SELECT 'draft'");
  await page.getByRole("link", { name: "Jobs" }).click();
  await page.getByRole("link", { name: "SQL" }).click();
  assert.equal(await editor.inputValue(), "SELECT 'draft'");
});

test("on a phone, a tap moves nothing, the ranked column is on screen, and a swipe zooms", async (t) => {
  const demo = await getDemo();
  const page = await openPage(t, demo, `${demo.day}&every=1h&by=requests`, PHONE);
  const link = getPanel(page, "Top domains").getByRole("link").first();
  const getLinkOffset = () => link.evaluate((element) => element.getBoundingClientRect().top + scrollY);
  const [offset, chart] = [await getLinkOffset(), getChart(page, "Traffic per hour")];
  await chart.tap();
  await chart.locator(".band.cursor").waitFor();
  assert.equal(await getLinkOffset(), offset);
  const ranked = (await getPanel(page, "Top domains").locator("th[aria-sort]", { hasText: "Requests" }).boundingBox())!;
  assert.ok(ranked.x + ranked.width <= PHONE.viewport!.width);

  const [box, devtools] = [(await chart.locator(".overlay").boundingBox())!, await page.context().newCDPSession(page)];
  for (const [type, hour] of [
    ["touchStart", 4.5],
    ["touchMove", 8],
    ["touchMove", 12.5],
    ["touchEnd", 12.5],
  ] as const) {
    const touchPoints = type === "touchEnd" ? [] : [{ x: box.x + (box.width * hour) / 24, y: box.y + box.height / 2 }];
    await devtools.send("Input.dispatchTouchEvent", { type, touchPoints });
  }
  const expectedRange = [4, 13].map((hour) => formatIsoTime(demo.start + hour * HOUR));
  await waitUntil(() => assert.deepEqual([getUrlParameter(page, "from"), getUrlParameter(page, "to")], expectedRange));
});

async function findViolations(page: Page, options: axe.RunOptions): Promise<string[]> {
  const { violations } = await page.evaluate(
    (runOptions) => (globalThis as unknown as { axe: typeof axe }).axe.run(runOptions),
    options,
  );
  return violations.map(({ id, nodes }) => `${id}: ${nodes[0]!.html}`);
}

test("every page fits a phone, and passes the accessibility checker in light and dark", async (t) => {
  const demo = await getDemo();
  const page = await openPage(t, demo, "view=jobs");
  for (const view of [
    "usage",
    "traffic&filter=nas=pgw-1",
    "quality",
    "subscriber&name=line17@isp.example",
    "subscriber&search=100.64.0.12",
    "probes",
    "jobs",
    "tables",
    "tables&table=usage_1h",
    "sql",
  ]) {
    await loadPage(page, `view=${view}&${demo.day}&every=1h`);
    await page.evaluate(axe.source);
    assert.deepEqual(await findViolations(page, { resultTypes: ["violations"] }), [], view);
    await page.emulateMedia({ colorScheme: "dark" });
    await page.setViewportSize(PHONE.viewport!);
    assert.deepEqual(
      await findViolations(page, { runOnly: ["color-contrast", "scrollable-region-focusable"] }),
      [],
      `${view}, dark`,
    );
    const overflowing = await page
      .locator("html, .ranking")
      .evaluateAll((elements) =>
        elements.filter((element) => element.scrollWidth > element.clientWidth).map((element) => element.ariaLabel),
      );
    assert.deepEqual(overflowing, [], view);
    await page.emulateMedia({ colorScheme: "light" });
    await page.setViewportSize({ width: 1400, height: 900 });
  }
});
