// The containers and small controls that every page uses.

import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { type Result, downloadFile } from "../api.ts";
import type { QueryValues } from "../location.tsx";

interface PanelProps {
  title: string;
  /** One sentence on what the figures are. */
  note?: ComponentChildren;
  tools?: ComponentChildren;
  isWide?: boolean;
  children: ComponentChildren;
}

export function Panel({ title, note, tools, isWide, children }: PanelProps) {
  return (
    <section class={isWide ? "panel wide" : "panel"} aria-label={title}>
      <div class="panel-head">
        <h2>{title}</h2>
        {tools}
      </div>
      {children}
      {note && <p class="note">{note}</p>}
    </section>
  );
}

export const ErrorNotice = ({ error }: { error?: Error }) =>
  error && (
    <p class="banner error" role="alert">
      {error.message}
    </p>
  );

export const EmptyNotice = ({ children }: { children: ComponentChildren }) => <p class="empty">{children}</p>;

/** Renders the data of `result`, or its error, or a placeholder. */
export function Loaded<T>({ result, children }: { result: Result<T>; children: (data: T) => ComponentChildren }) {
  const { data, error } = result;
  return (
    <>
      <ErrorNotice error={error} />
      {data !== undefined && children(data)}
      {data === undefined && !error && (
        <p class="empty" aria-busy="true">
          Loading…
        </p>
      )}
    </>
  );
}

export interface Tile {
  label: string;
  /** Is undefined while it loads, and null if there is none. */
  figure?: string | null;
  detail?: ComponentChildren;
}

export const Tiles = ({ tiles }: { tiles: Tile[] }) => (
  <dl class="tiles wide">
    {tiles.map(({ label, figure, detail }) => (
      <div key={label} class="panel">
        <dt>{label}</dt>
        <dd class="figure">{figure === undefined ? "…" : (figure ?? "–")}</dd>
        {tiles.some((tile) => "detail" in tile) && <dd class="note">{detail || "\u00a0"}</dd>}
      </div>
    ))}
  </dl>
);

interface SelectProps {
  label: string;
  /** Each value with its text. */
  options: (readonly [string, string])[];
  value: string;
  onChange: (value: string) => void;
}

export const Select = ({ label, options, value, onChange }: SelectProps) => (
  <label>
    <span>{label}</span>
    <select aria-label={label} value={value} onChange={(event) => onChange(event.currentTarget.value)}>
      {options.map(([optionValue, text]) => (
        <option key={optionValue} value={optionValue}>
          {text}
        </option>
      ))}
    </select>
  </label>
);

interface DownloadProps {
  fileName: string;
  path: string;
  query?: QueryValues;
  /** Makes the request a POST. */
  body?: string;
  label?: string;
}

export function DownloadButton({ fileName, path, query, body, label = "CSV" }: DownloadProps) {
  const [error, setError] = useState<Error>();
  const download = () => {
    setError(undefined);
    const format = fileName.endsWith(".csv") ? "csv" : null;
    downloadFile(fileName, path, { ...query, format }, { method: body === undefined ? "GET" : "POST", body }).catch(
      setError,
    );
  };
  return (
    <>
      <button type="button" title={`Download ${fileName}`} onClick={download}>
        {label}
      </button>
      <ErrorNotice error={error} />
    </>
  );
}
