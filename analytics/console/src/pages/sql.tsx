// Read-only SQL. A link fills the editor, and runs nothing.

import { useEffect, useState } from "preact/hooks";
import { keepNumberText, sendRequest, useResult } from "../api.ts";
import { Heading } from "../components/page.tsx";
import { DownloadButton, Loaded, Panel } from "../components/panel.tsx";
import { type RawColumn, RawTable } from "../components/table.tsx";
import { formatCount, pluralize } from "../format.ts";
import { buildChangedUrl, getParameter, navigate } from "../location.tsx";

export const MAX_SHOWN_ROWS = 500;
const DRAFT_KEY = "sql-draft";
/** Servers and proxies refuse longer URLs. */
const MAX_URL_LENGTH = 2000;
const EXAMPLE =
  "SELECT window_start, users, bytes_down\nFROM usage_1h\nWHERE dimension = 'all'\nORDER BY 1 DESC LIMIT 24";

async function runQuery(sql: string, signal: AbortSignal): Promise<{ columns: RawColumn[]; rows: unknown[][] }> {
  const response = await sendRequest("sql", { arrays: true }, { method: "POST", body: sql, signal });
  return JSON.parse(await response.text(), keepNumberText);
}

export function SqlPage() {
  const linkedSql = getParameter("sql");
  const [draft, setDraft] = useState(linkedSql ?? sessionStorage.getItem(DRAFT_KEY) ?? EXAMPLE);
  const [run, setRun] = useState<{ sql: string; id: number }>();
  const result = useResult(run ? String(run.id) : null, (signal) => runQuery(run!.sql, signal));
  useEffect(() => setDraft((previous) => linkedSql ?? previous), [linkedSql]);

  const editDraft = (sql: string) => {
    setDraft(sql);
    sessionStorage.setItem(DRAFT_KEY, sql);
    // A reload must restore the draft, not the SQL of the link.
    if (getParameter("sql") !== null) navigate(buildChangedUrl({ sql: null }), "replaceState");
  };
  const startQuery = () => {
    const url = buildChangedUrl({ sql: draft });
    editDraft(draft);
    if (url.length <= MAX_URL_LENGTH) navigate(url, "replaceState");
    setRun({ sql: draft, id: (run?.id ?? 0) + 1 });
  };
  const rowCount = result.data?.rows.length ?? 0;
  const note =
    rowCount > MAX_SHOWN_ROWS
      ? `The first ${MAX_SHOWN_ROWS} of ${formatCount(rowCount)} rows`
      : pluralize(rowCount, "row");
  return (
    <>
      <Heading title="SQL" />
      <Panel title="Read-only query" isWide>
        <textarea
          aria-label="SQL"
          rows={7}
          spellcheck={false}
          value={draft}
          onInput={(event) => editDraft(event.currentTarget.value)}
          onKeyDown={(event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && startQuery()}
        />
        <div class="controls">
          <button type="button" class="primary" onClick={startQuery}>
            Run
          </button>
          {run && !result.data && !result.error && (
            <button type="button" onClick={() => setRun(undefined)}>
              Cancel
            </button>
          )}
          <span class="muted">Ctrl-Enter runs it. SHOW TABLES and DESCRIBE records list what there is.</span>
        </div>
      </Panel>
      {run && (
        <Panel
          title="Result"
          isWide
          note={result.data && note}
          tools={result.data && <DownloadButton fileName="query.csv" path="sql" body={run.sql} />}
        >
          <Loaded result={result}>
            {({ columns, rows }) => <RawTable label="Result" columns={columns} rows={rows.slice(0, MAX_SHOWN_ROWS)} />}
          </Loaded>
        </Panel>
      )}
    </>
  );
}
