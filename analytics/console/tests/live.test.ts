// A small store in Berlin's time zone, fed from Kafka, with a failing custom job and markup in its values.

import assert from "node:assert/strict";
import { mkdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import {
  ROOT,
  cleanupTasks,
  fetchRows,
  getPanel,
  getTile,
  loadPage,
  openPage,
  readTable,
  runCommand,
  runProgram,
  runSql,
  startServer,
  temporaryDirectory,
  waitForText,
  waitUntil,
} from "./fixture.ts";

const MARKUP = "<img src=x onerror=alert(1)>'.example";

const buildFlow = (time: string, subscriber: string, domain: string, bytes: number) => ({
  type: "flow",
  time,
  subscriber,
  domain,
  bytes_down: bytes,
});

async function startArchive() {
  const [broker, jobs, store, messages] = ["kafka", "jobs", "store", "messages"].map((name) =>
    join(temporaryDirectory, name),
  );
  const controlBroker = (action: string, ...parameters: string[]) =>
    runCommand(join(ROOT, "scripts/services/kafka.sh"), action, broker!, ...parameters);
  cleanupTasks.push(() => controlBroker("stop"));
  const address = await controlBroker("start");
  const sendRecords = async (records: object[]) => {
    await writeFile(messages!, records.map((record) => `${JSON.stringify(record)}\n`).join(""));
    await runCommand("kcat", "-P", "-b", address, "-t", "tapline.v1", "-p", "0", "-l", messages!);
  };
  // The clocks go forward on 29 March.
  await sendRecords([
    buildFlow("2026-03-29T12:00:00Z", "alice", "=1+1", 20),
    buildFlow("2026-03-29T22:30:00Z", "alice", MARKUP, 500),
    buildFlow("2026-03-30T12:00:00Z", MARKUP, MARKUP, 403),
  ]);
  await mkdir(jobs!);
  await writeFile(
    join(jobs!, "broken.sql"),
    "-- every: 1d\n-- input: records\nSELECT CAST(domain AS INT) AS n FROM records",
  );
  const server = await startServer(
    "run",
    "--store",
    store!,
    "--kafka",
    address,
    "--jobs",
    jobs!,
    "--timezone",
    "Europe/Berlin",
  );
  await waitUntil(async () => {
    assert.deepEqual(
      (await fetchRows<{ bytes_down: number }>(server, "usage?every=1d")).map((row) => row.bytes_down),
      [20, 903],
    );
    const statuses = await fetchRows<{ job: string; state: string }>(server, "jobs");
    assert.deepEqual(
      statuses.filter(({ state }) => state !== "current").map(({ job, state }) => [job, state]),
      [["broken", "failing"]],
    );
  }, 500);
  return { ...server, sendRecords };
}

let archive: ReturnType<typeof startArchive> | undefined;
const getArchive = () => (archive ??= startArchive());

test("a day after the clocks change holds only its own traffic, in a named zone", async (t) => {
  const page = await openPage(t, await getArchive(), "from=2026-03-29T22:00:00Z&to=2026-03-30T22:00:00Z&every=1d", {
    timezoneId: "Europe/Berlin",
  });
  await waitForText(getTile(page, "Downloaded"), "903 B");
  assert.deepEqual(
    [await page.getByLabel("Time zone").inputValue(), await page.getByLabel("From").inputValue()],
    ["Europe/Berlin", "2026-03-30T00:00"],
  );
  assert.doesNotMatch(await page.locator("main").innerText(), /widened|incomplete/);
  await page.getByLabel("Time zone").selectOption("UTC");
  await waitForText(page.getByRole("status"), "Days begin at midnight in Europe/Berlin");
  await loadPage(page, "view=tables&table=usage_1d&range=24h");
  assert.equal(await page.getByLabel("From").inputValue(), "2026-03-30T00:00");
  assert.deepEqual(
    (await readTable(page, "usage_1d")).map(([start]) => start),
    ["2026-03-30 00:00:00"],
  );
});

test("text from the wire stays text, and what this network lacks is not shown", async (t) => {
  const page = await openPage(t, await getArchive(), "range=7d");
  assert.deepEqual(await page.locator("h2", { hasText: "Top" }).allInnerTexts(), ["Top domains"]);
  const [download] = await Promise.all([
    page.waitForEvent("download"),
    getPanel(page, "Top domains").getByRole("button").click(),
  ]);
  assert.deepEqual(
    (await readFile(await download.path(), "utf8"))
      .split("\n")
      .slice(1, 3)
      .map((line) => line.split(",")[0]),
    [MARKUP, "'=1+1"],
  );
  await page.getByRole("link", { name: MARKUP }).click();
  await waitForText(getTile(page, "Downloaded"), "903 B");
  await loadPage(page, "view=traffic&range=7d");
  assert.deepEqual(await page.getByRole("navigation", { name: "Dimension" }).getByRole("link").allInnerTexts(), [
    "Domain",
  ]);
  await getPanel(page, "Largest values").getByRole("link", { name: MARKUP }).click();
  await waitForText(getTile(page, "Volume"), "903 B");
  await getPanel(page, "Heavy users").getByRole("link", { name: MARKUP }).click();
  await waitForText(getPanel(page, "Account"), "403 B");
  assert.equal(await page.locator("img").count(), 0);
});

test("stale data says so until records arrive through Kafka", async (t) => {
  const server = await getArchive();
  const page = await openPage(t, server, "range=1h", { hasFakeClock: true });
  await waitForText(page.getByRole("status"), "This data is stale: the newest record is from 2026-03-30 12:00");
  await server.sendRecords([700, 77].map((bytes) => buildFlow(new Date().toISOString(), "bob", "live.example", bytes)));
  await waitUntil(async () => {
    await page.clock.fastForward(30_000);
    assert.match(await page.locator("main").innerText(), /777 B[^]*live\.example/);
  }, 1500);
  assert.doesNotMatch(await page.locator("main").innerText(), /data is stale/);
});

test("an admin exports and erases a subscriber", async (t) => {
  const server = await getArchive();
  const token = await runProgram("user", "add", "--store", server.store, "officer", "--role", "admin");
  await waitUntil(() => fetchRows({ ...server, token }, "jobs"));
  const page = await openPage(
    t,
    server,
    "view=subscriber&name=alice&from=2026-03-29T00:00:00Z&to=2026-03-31T00:00:00Z",
    { token },
  );
  const [download] = await Promise.all([
    page.waitForEvent("download"),
    page.getByRole("button", { name: "Export" }).click(),
  ]);
  const lines = (await readFile(await download.path(), "utf8"))
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
  assert.deepEqual(
    new Set(lines.filter(({ table }) => table === "records").map(({ row }) => row.bytes_down)),
    new Set([20, 500]),
  );

  await page.getByRole("button", { name: "Erase…" }).click();
  assert.ok(await page.getByRole("button", { name: "Erase permanently" }).isDisabled());
  await page.getByLabel("Name to erase").fill("alice");
  await page.keyboard.press("Enter");
  await waitForText(page.getByRole("dialog"), "Erased ");
  assert.deepEqual(await runSql(server, "SELECT * FROM records WHERE time < '2026-03-30T00:00:00Z'"), []);
  const actions = await runSql<{ action: string }>(
    { ...server, token },
    "SELECT action FROM access_audit WHERE user_name = 'officer' AND action <> 'sql' ORDER BY time",
  );
  assert.deepEqual(
    actions.map(({ action }) => action),
    ["subscriber", "export", "erase"],
  );
});
