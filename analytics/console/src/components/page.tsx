// A page's heading, its time range controls, and the notices on how far its figures can be trusted.

import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";
import { formatDuration, pluralize } from "../format.ts";
import { Link, buildChangedUrl, buildPageUrl, changeParameters, getParameter, listKeys } from "../location.tsx";
import { getZone, useSession } from "../session.ts";
import {
  DAY,
  HOUR,
  MINUTE,
  PERIOD_LABELS,
  formatIsoTime,
  formatMinute,
  formatTimeRange,
  formatWallTime,
  parseWallTime,
} from "../time.ts";
import { RANGES, type Timeline, getRangeName } from "../timeline.ts";
import { Select } from "./panel.tsx";

const MAX_RECORD_AGE = 5 * MINUTE;

export function Heading({ title, kind }: { title: string; kind?: string }) {
  useEffect(() => {
    document.title = `${title} · Tapline`;
  }, [title]);
  return (
    <h1>
      {kind && <small>{kind} </small>}
      {title}
    </h1>
  );
}

/** Nothing happens until the form is submitted, so editing a field moves neither the page nor the focus. */
function RangeForm({ timeline }: { timeline: Timeline }) {
  const zone = getZone();
  const [drafts, setDrafts] = useState<(string | undefined)[]>([]);
  const [error, setError] = useState("");
  useEffect(() => {
    setDrafts([]);
    setError("");
  }, [timeline.key, zone]);
  const times = [
    timeline.boundaries[0] ?? Date.parse(getParameter("from") ?? ""),
    timeline.boundaries.at(-1) ?? Date.parse(getParameter("to") ?? ""),
  ];
  const texts = times.map(
    (time, index) => drafts[index] ?? (Number.isNaN(time) ? "" : formatWallTime(time, zone).slice(0, 16)),
  );

  const handleSubmit = (event: Event) => {
    event.preventDefault();
    // An unedited field keeps its instant, even in the hour that occurs twice.
    const [from, to] = times.map((time, index) =>
      drafts[index] === undefined ? time : parseWallTime(drafts[index], zone),
    );
    setError(from! < to! ? "" : "From must be before To.");
    if (from! < to!) changeParameters({ range: null, from: formatIsoTime(from!), to: formatIsoTime(to!) });
  };
  const renderField = (label: string, index: number) => (
    <label>
      <span>{label}</span>
      <input
        type="datetime-local"
        value={texts[index]}
        aria-invalid={error !== ""}
        onInput={({ currentTarget: { value } }) =>
          setDrafts((previous) => Object.assign([...previous], { [index]: value }))
        }
      />
    </label>
  );
  return (
    <form class="controls range-form" onSubmit={handleSubmit}>
      {renderField("From", 0)}
      {renderField("To", 1)}
      <button>Apply</button>
      {error && (
        <span class="error" role="alert">
          {error}
        </span>
      )}
    </form>
  );
}

function describeStaleness({ boundaries, now, newest, table }: Timeline): string | null {
  const [isRelative, end] = [getRangeName() !== null, boundaries.at(-1)!];
  if (newest === null || (!isRelative && end <= newest)) return null;
  const isStale = table && table !== "records" ? isRelative && end < now - HOUR : now - newest > MAX_RECORD_AGE;
  const age = `${formatMinute(newest, getZone())}, ${formatDuration(now - newest)} ago`;
  return isStale ? `This data is stale: the newest ${table ? "row" : "record"} is from ${age}.` : null;
}

function Notices({ timeline }: { timeline: Timeline }) {
  const { boundaries, windows, laggingJobs, error, newest } = timeline;
  const [zone, storeZone] = [getZone(), useSession().timezone];
  const [start, end] = [boundaries[0]!, boundaries.at(-1)!];
  const isWidened = start < Date.parse(getParameter("from") ?? "") || end > Date.parse(getParameter("to") ?? "");
  const hasForeignDays = timeline.every === "1d" && !formatWallTime(start, zone).endsWith("T00:00:00");
  const lossCount = windows.filter(({ hasLoss }) => hasLoss).length;
  const staleness = describeStaleness(timeline);
  const jobStates = laggingJobs.map(({ job, state }) => `${job} is ${state}`).join(", ");
  return (
    <div class="notices wide" role="status">
      {error && (
        <p class="banner error">
          These figures are stale: they were loaded at {formatMinute(timeline.now, zone)}. {error.message}
        </p>
      )}
      {staleness && <p class="banner warning">{staleness}</p>}
      {newest === null && !timeline.table && (
        <p class="banner">
          No records yet. Load some with “tapline-analytics import FILE”, or give “run” --kafka or --streams.
        </p>
      )}
      {jobStates && <p class="banner warning">Figures may be incomplete: {jobStates}.</p>}
      {isWidened && <p class="banner">The range was widened to whole windows: {formatTimeRange(start, end, zone)}.</p>}
      {hasForeignDays && <p class="banner">Days begin at midnight in {storeZone}, the store’s time zone.</p>}
      {lossCount > 0 && (
        <p class="note">
          <i class="swatch band loss" /> Data was lost in {pluralize(lossCount, "window")}, whose figures may be too
          low. <Link href={buildPageUrl({ view: "probes" })}>See the probes</Link>
        </p>
      )}
    </div>
  );
}

interface TimelinePageProps {
  title: string;
  kind?: string;
  timeline: Timeline;
  /** Hides the choice of the windows' length. */
  hasFixedPeriod?: boolean;
  children: ComponentChildren;
}

export function TimelinePage({ title, kind, timeline, hasFixedPeriod, children }: TimelinePageProps) {
  const selectedRange = getRangeName(timeline.defaultRange);
  const ranges = listKeys(RANGES).filter((name) => !hasFixedPeriod || timeline.every !== "1d" || RANGES[name] >= DAY);
  const hasFailed = timeline.error && !timeline.isLoaded;
  return (
    <>
      <div class="page-head wide">
        <Heading title={title} kind={kind} />
        <div class="controls range-controls">
          <nav class="segments" aria-label="Range">
            {ranges.map((range) => (
              <Link
                key={range}
                href={buildChangedUrl({ range, from: null, to: null, every: null })}
                aria-current={range === selectedRange}
              >
                {range}
              </Link>
            ))}
          </nav>
          <RangeForm timeline={timeline} />
          <div class="controls">
            {!hasFixedPeriod && (
              <Select
                label="Per"
                options={Object.entries(PERIOD_LABELS)}
                value={timeline.every}
                onChange={(every) => changeParameters({ every })}
              />
            )}
            <button type="button" onClick={timeline.reload}>
              Refresh
            </button>
          </div>
        </div>
      </div>
      {timeline.isLoaded && <Notices timeline={timeline} />}
      {hasFailed ? (
        <p class="banner error wide" role="alert">
          {timeline.error!.message}
        </p>
      ) : (
        children
      )}
    </>
  );
}
