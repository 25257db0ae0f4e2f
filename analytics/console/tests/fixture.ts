// One browser, and the servers that all tests share.
//
// TAPLINE_ANALYTICS names the program. While working on the console, TAPLINE_TEST_STORE can name a copy of a demo's
// store, which is then used in place of a new demo, with the assets that `npm run build` last wrote.

import assert from "node:assert/strict";
import { type ChildProcess, execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { cp, mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { type TestContext, after } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { type BrowserContextOptions, type Locator, type Page, chromium } from "playwright-core";

export const ROOT = join(import.meta.dirname, "../../..");
const PROGRAM =
  process.env.TAPLINE_ANALYTICS ?? resolve(ROOT, process.env.CARGO_TARGET_DIR ?? "target", "debug/tapline-analytics");
const EXISTING_STORE = process.env.TAPLINE_TEST_STORE;
const TIMEOUT_MS = Number(process.env.TAPLINE_TEST_TIMEOUT_MS ?? 300_000);
export const SHARED_TOKEN = "0123456789abcdef";
export const PHONE: BrowserContextOptions = { viewport: { width: 375, height: 700 }, hasTouch: true, isMobile: true };

export const temporaryDirectory = await mkdtemp(join(tmpdir(), "tapline-console-"));
const children: ChildProcess[] = [];
const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM ?? "/usr/bin/chromium",
  args: ["--disable-gpu", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
});
/** Run at the end, before the temporary directory is removed. */
export const cleanupTasks: (() => Promise<unknown>)[] = [];

after(async () => {
  await Promise.all([browser.close(), ...children.map((child) => child.kill("SIGKILL") && once(child, "exit"))]);
  await Promise.all(cleanupTasks.map((task) => task()));
  await rm(temporaryDirectory, { recursive: true, force: true });
});

export const runCommand = async (file: string, ...parameters: string[]) =>
  (await promisify(execFile)(file, parameters)).stdout.trim();
export const runProgram = (...parameters: string[]) => runCommand(PROGRAM, ...parameters);

/** Repeats `check` until it does not throw, and returns its result. */
export async function waitUntil<T>(check: () => T | Promise<T>, intervalMs = 50): Promise<T> {
  const deadline = Date.now() + TIMEOUT_MS;
  for (;;) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
      await sleep(intervalMs);
    }
  }
}

export interface Server {
  url: string;
  store: string;
  /** A token that can run SQL. */
  token: string;
}

export async function startServer(...parameters: string[]): Promise<Server> {
  const env = { ...process.env, TMPDIR: temporaryDirectory, TAPLINE_TOKEN: SHARED_TOKEN };
  const child = spawn(PROGRAM, [...parameters, "--listen=127.0.0.1:0", "--sql-time=5m"], {
    env,
    stdio: ["ignore", "ignore", "pipe"],
  });
  children.push(child);
  let log = "";
  child.stderr.on("data", (chunk) => (log += chunk));
  const findInLog = (pattern: RegExp) => pattern.exec(log)?.[1] ?? assert.fail(`${pattern} is not in the log: ${log}`);
  await waitUntil(() => child.exitCode ?? findInLog(/serving (http\S+)/));
  return { url: findInLog(/serving (http\S+)/), store: findInLog(/the store is (\S+)/), token: SHARED_TOKEN };
}

export async function fetchRows<T>(server: Server, path: string, body?: string): Promise<T[]> {
  const response = await fetch(`${server.url}api/${path}`, {
    method: body ? "POST" : "GET",
    body,
    headers: { authorization: `Bearer ${server.token}` },
  });
  const { rows, error } = await response.json();
  return rows ?? assert.fail(error);
}

export const runSql = <T = Record<string, number>>(server: Server, sql: string) => fetchRows<T>(server, "sql", sql);

async function startDemo() {
  const copy = join(temporaryDirectory, "demo");
  if (EXISTING_STORE) await cp(EXISTING_STORE, copy, { recursive: true });
  const server = await (EXISTING_STORE ? startServer("serve", "--store", copy) : startServer("demo"));
  const addUser = (role: string) => runProgram("user", "add", "--store", server.store, role, "--role", role);
  const tokens = {
    viewer: await addUser("viewer"),
    support: await addUser("support"),
    analyst: await addUser("analyst"),
    admin: await addUser("admin"),
  };
  const [first] = await runSql<{ time: string }>(server, "SELECT min(time) AS time FROM records");
  const [start, end] = [Date.parse(first!.time), Date.parse(first!.time) + 86_400_000];
  const [from, to] = [start, end].map((time) => new Date(time).toISOString());
  const inDay = `time >= '${from}' AND time < '${to}'`;
  const [expected] = await runSql(server, `SELECT sum(bytes_down) AS bytes FROM records WHERE ${inDay}`);
  await waitUntil(async () => {
    assert.deepEqual(
      (await fetchRows<{ state: string }>(server, "jobs")).filter(({ state }) => state !== "current"),
      [],
    );
    const hours = await fetchRows<{ bytes_down: number }>(server, `usage?from=${from}&to=${to}`);
    assert.equal(
      hours.reduce((sum, row) => sum + row.bytes_down, 0),
      expected!.bytes,
    );
  }, 1000);
  // The simulation goes on, so figures are compared over its first 24 hours.
  return { ...server, token: tokens.admin, tokens, start, day: `from=${from}&to=${to}`, inDay };
}

let demo: ReturnType<typeof startDemo> | undefined;
export const getDemo = () => (demo ??= startDemo());

interface PageOptions extends BrowserContextOptions {
  /** Null opens the page signed out. */
  token?: string | null;
  hasFakeClock?: boolean;
}

/** Opens `query` in a new context. The test fails on an exception, a policy violation or a request to another host. */
export async function openPage(
  t: TestContext,
  server: Server,
  query: string,
  options: PageOptions = {},
): Promise<Page> {
  const { token = server.token, hasFakeClock, ...contextOptions } = options;
  const context = await browser.newContext({
    timezoneId: "UTC",
    locale: "en-US",
    viewport: { width: 1400, height: 900 },
    baseURL: server.url,
    ...contextOptions,
  });
  context.setDefaultTimeout(TIMEOUT_MS);
  if (EXISTING_STORE) {
    await context.route(/\/app\.(js|css)$/, (route) =>
      route.fulfill({ path: join(ROOT, "analytics/server/src/assets", new URL(route.request().url()).pathname) }),
    );
  }
  if (token) await context.addInitScript((value) => sessionStorage.setItem("token", value), token);
  const [page, errors] = [await context.newPage(), [] as string[]];
  page.on("pageerror", (error) => errors.push(String(error.stack)));
  page.on("console", (message) => message.text().includes("Content Security Policy") && errors.push(message.text()));
  page.on(
    "request",
    (request) =>
      request
        .url()
        .replace(/^blob:/, "")
        .startsWith(server.url) || errors.push(request.url()),
  );
  t.after(async () => {
    await context.close();
    assert.deepEqual(errors, []);
  });
  if (hasFakeClock) await page.clock.install();
  await loadPage(page, query);
  return page;
}

export async function waitForLoad(page: Page) {
  await page.locator("main:has(h1):not(:has([aria-busy=true]))").waitFor();
}

export async function loadPage(page: Page, query: string) {
  await page.goto(`?${query}`);
  await waitForLoad(page);
}

export const waitForText = (locator: Locator, expected: string) =>
  waitUntil(async () => {
    const text = await locator.innerText();
    assert.ok(text.includes(expected), `expected “${expected}” in “${text}”`);
  });

export const getPanel = (page: Page, title: string) => page.getByRole("region", { name: title, exact: true });
export const getChart = (page: Page, name: string) => page.getByRole("slider", { name });
export const getTile = (page: Page, label: string) =>
  page.locator(".tiles > div", { has: page.getByText(label, { exact: true }) });

/** Returns the text of each cell of the table `label`, without its header. */
export async function readTable(page: Page, label: string): Promise<string[][]> {
  const table = page.getByRole("group", { name: label, exact: true }).locator("tbody");
  return table.evaluate((body: HTMLTableSectionElement) =>
    [...body.rows].map((row) => [...row.cells].map((cell) => cell.textContent)),
  );
}

/** Moves a chart's cursor by keyboard to the window `index`, and returns what a screen reader says. */
export async function readWindow(chart: Locator, index: number): Promise<string> {
  await chart.press("Home");
  for (let step = 0; step < index; step++) await chart.page().keyboard.press("ArrowRight");
  await waitUntil(async () => assert.equal(await chart.getAttribute("aria-valuenow"), String(index)));
  return (await chart.getAttribute("aria-valuetext"))!;
}

export const getUrlParameter = (page: Page, name: string) => new URL(page.url()).searchParams.get(name);
