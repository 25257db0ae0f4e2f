// The URL's `filter` parameters, such as `nas=bng-1`, which the server applies.

import { useState } from "preact/hooks";
import { Link, buildChangedUrl, listParameter, navigate } from "../location.tsx";
import { Select } from "./panel.tsx";

const OPERATOR_LABELS = new Map([
  ["=", "is"],
  ["!=", "is not"],
  ["~", "contains"],
  [">=", "at least"],
  ["<=", "at most"],
]);

export const listFilters = () => listParameter("filter");
export const addFilter = (filter: string) => [...new Set([...listFilters(), filter])];

export function parseFilter(filter: string) {
  const [, column = "", operator = "", value = ""] = /^([^!=<>~]*)([!<>]=|.)?(.*)$/s.exec(filter)!;
  return { column, operator, value };
}

interface FilterBarProps {
  /** Each column's name with its label. */
  columns: (readonly [string, string])[];
  hasComparisons?: boolean;
}

export function FilterBar({ columns, hasComparisons }: FilterBarProps) {
  const [selectedColumn, setColumn] = useState<string>();
  const [operator, setOperator] = useState("=");
  const [value, setValue] = useState("");
  const [filters, column] = [listFilters(), selectedColumn ?? columns[0]?.[0] ?? ""];
  const handleSubmit = (event: Event) => {
    event.preventDefault();
    setValue("");
    navigate(buildChangedUrl({ filter: addFilter(column + operator + value.trim()) }));
  };
  const describeFilter = (filter: string) => {
    const parts = parseFilter(filter);
    const label = new Map(columns).get(parts.column) ?? parts.column;
    return `${label} ${OPERATOR_LABELS.get(parts.operator) ?? parts.operator} ${parts.value || "empty"}`;
  };
  return (
    <form class="controls filters wide" aria-label="Filters" onSubmit={handleSubmit}>
      <Select label="Filter" options={columns} value={column} onChange={setColumn} />
      <select aria-label="Operator" value={operator} onChange={(event) => setOperator(event.currentTarget.value)}>
        {[...OPERATOR_LABELS].slice(0, hasComparisons ? undefined : 3).map(([symbol, label]) => (
          <option value={symbol}>{label}</option>
        ))}
      </select>
      <input
        aria-label="Value"
        placeholder="Value"
        value={value}
        onInput={(event) => setValue(event.currentTarget.value)}
      />
      <button>Add</button>
      {filters.map((filter) => (
        <Link
          key={filter}
          class="chip"
          aria-label={`${describeFilter(filter)}: remove`}
          href={buildChangedUrl({ filter: filters.filter((other) => other !== filter) })}
        >
          {describeFilter(filter)} ×
        </Link>
      ))}
    </form>
  );
}
