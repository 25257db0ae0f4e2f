import type { ComponentChildren } from "preact";
import type { Formatter } from "../format.ts";
import { Link } from "../location.tsx";
import { getZone } from "../session.ts";
import { formatSecond } from "../time.ts";

export interface Column<T> {
  label: string;
  render: (row: T) => ComponentChildren;
  isNumber?: boolean;
  /** Hidden on a narrow screen, unless the rows are ranked by it. */
  isSecondary?: boolean;
  isRanked?: boolean;
  /** The view that ranks the rows by this column. */
  rankUrl?: string;
}

export function createNumberColumn<T>(
  label: string,
  getValue: (row: T) => number | null,
  format: Formatter,
  options: Partial<Column<T>> = {},
): Column<T> {
  const render = (row: T) => (getValue(row) === null ? "–" : format(getValue(row)!));
  return { label, render, isNumber: true, ...options };
}

interface TableProps<T> {
  label: string;
  columns: Column<T>[];
  rows: readonly T[];
  /** Keeps a row's elements, and so the focus, when a refresh moves it. */
  getKey?: (row: T) => string;
  /** `ranking` truncates the first column, so that the others fit. `scrolling` shows every cell whole. */
  layout?: "ranking" | "scrolling";
}

export function Table<T>({ label, columns, rows, getKey, layout = "ranking" }: TableProps<T>) {
  const getClass = ({ isNumber, isSecondary, isRanked }: Column<T>) =>
    [isNumber && "number", isSecondary && !isRanked && "secondary"].filter(Boolean).join(" ");
  return (
    <div class={`table ${layout}`} role="group" aria-label={label} tabIndex={layout === "scrolling" ? 0 : undefined}>
      <table>
        <thead>
          <tr>
            {columns.map((column) => (
              <th class={getClass(column)} scope="col" aria-sort={column.isRanked ? "descending" : undefined}>
                {column.rankUrl ? <Link href={column.rankUrl}>{column.label}</Link> : column.label}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map((row, index) => (
            <tr key={getKey?.(row) ?? index}>
              {columns.map((column) => (
                <td class={getClass(column)}>{column.render(row)}</td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

/** A cell with a bar behind it, whose width is `ratio` of the cell's. */
export const BarCell = ({ ratio, children }: { ratio: number | null; children: ComponentChildren }) => (
  <div class="bar-cell" style={{ "--ratio": String(ratio ?? 0) }}>
    {children}
  </div>
);

export const formatTimeCell = (time: string | null) => (time ? formatSecond(Date.parse(time), getZone()) : "–");

export interface RawColumn {
  name: string;
  kind: "number" | "time" | "other";
}

function renderRawCell(value: unknown, kind: RawColumn["kind"]): ComponentChildren {
  if (value === null) return <span class="muted">null</span>;
  if (typeof value === "object") return JSON.stringify(value);
  // Dates, times of day and timestamps without a zone name no instant.
  const isInstant = kind === "time" && /^\d{4}-.*T.*(Z|[+-]\d\d:\d\d)$/.test(String(value));
  return isInstant ? formatTimeCell(String(value)) + (/\.\d+/.exec(String(value))?.[0] ?? "") : String(value);
}

/** Shows values as they are stored: a number may be a port or a year, so it gets no separators and no rounding. */
export function RawTable({ label, columns, rows }: { label: string; columns: RawColumn[]; rows: unknown[][] }) {
  const tableColumns = columns.map(({ name, kind }, index) => ({
    label: name,
    isNumber: kind === "number",
    render: (row: unknown[]) => renderRawCell(row[index], kind),
  }));
  return <Table label={label} columns={tableColumns} rows={rows} layout="scrolling" />;
}
