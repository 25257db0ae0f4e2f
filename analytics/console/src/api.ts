// Requests to the server, and their results as component state.

import { useEffect, useState } from "preact/hooks";
import { type QueryValues, buildQuery } from "./location.tsx";

const TOKEN_KEY = "token";
const READ_TIMEOUT_MS = 60_000;
/** Dispatched on the window when the server refuses the token. */
export const UNAUTHORIZED_EVENT = "tapline-unauthorized";

export const getToken = () => sessionStorage.getItem(TOKEN_KEY);
export const setToken = (token: string) => sessionStorage.setItem(TOKEN_KEY, token);

export async function sendRequest(path: string, query: QueryValues = {}, options: RequestInit = {}): Promise<Response> {
  const headers = new Headers(options.headers);
  if (getToken()) headers.set("authorization", `Bearer ${getToken()}`);
  const response = await fetch(`api/${path}${buildQuery(query)}`, { ...options, headers }).catch((cause: Error) => {
    const isTimeout = cause.name === "TimeoutError";
    const message = isTimeout
      ? "The server did not respond in time."
      : "Cannot reach tapline-analytics. Is it still running?";
    throw new Error(message, { cause });
  });
  if (response.ok) return response;
  if (response.status === 401) dispatchEvent(new Event(UNAUTHORIZED_EVENT));
  const { error = `The server responded with status ${response.status}.` } = await response.json().catch(() => ({}));
  throw new Error(error);
}

export type Reviver = (key: string, value: unknown, context?: { source?: string }) => unknown;

/** Makes each number the text that the server sent, which JavaScript could round. */
export const keepNumberText: Reviver = (_, value, context) =>
  typeof value === "number" ? (context?.source ?? String(value)) : value;

export async function fetchJson<T>(
  path: string,
  query: QueryValues,
  signal: AbortSignal,
  reviver?: Reviver,
): Promise<T> {
  const response = await sendRequest(path, query, {
    signal: AbortSignal.any([signal, AbortSignal.timeout(READ_TIMEOUT_MS)]),
  });
  return JSON.parse(await response.text(), reviver);
}

export const fetchRows = async <T>(...request: Parameters<typeof fetchJson>) =>
  (await fetchJson<{ rows: T[] }>(...request)).rows;

export async function downloadFile(fileName: string, ...request: Parameters<typeof sendRequest>) {
  const href = URL.createObjectURL(await (await sendRequest(...request)).blob());
  Object.assign(document.createElement("a"), { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Is loading if it has neither field. It has both after a failed refresh. */
export interface Result<T> {
  data?: T;
  error?: Error;
}

export type Loader<T> = (signal: AbortSignal) => Promise<T>;

/**
 * Calls `load` whenever `key` or `revision` changes, and aborts the previous call. A new `key` discards the previous
 * data at once; a new `revision` keeps it until it is replaced. A null `key` loads nothing.
 */
export function useResult<T>(key: string | null, load: Loader<T>, revision?: unknown): Result<T> {
  const [state, setState] = useState<Result<T> & { key?: string }>({});
  useEffect(() => {
    setState((previous) => (previous.key === key ? previous : {}));
    if (key === null) return undefined;
    const controller = new AbortController();
    load(controller.signal).then(
      (data) => controller.signal.aborted || setState({ key, data }),
      (error: Error) => controller.signal.aborted || setState((previous) => ({ ...previous, key, error })),
    );
    return () => controller.abort();
  }, [key, revision]);
  return state.key === key ? state : {};
}

/** Like `useResult`, and loads again after `getDelay` milliseconds, while the tab is visible. A null delay is never. */
export function usePolledResult<T>(key: string, load: Loader<T>, getDelay: (data?: T) => number | null, revision = 0) {
  const [pollCount, setPollCount] = useState(0);
  const result = useResult(key, load, `${pollCount} ${revision}`);
  useEffect(() => {
    const delay = result.data || result.error ? getDelay(result.data) : null;
    if (delay === null) return undefined;
    const controller = new AbortController();
    const poll = () => setPollCount((count) => count + 1);
    const pollWhenVisible = () =>
      document.hidden ? document.addEventListener("visibilitychange", poll, { signal: controller.signal }) : poll();
    const timer = setTimeout(pollWhenVisible, delay);
    return () => {
      clearTimeout(timer);
      controller.abort();
    };
  }, [result.data, result.error]);
  return result;
}
