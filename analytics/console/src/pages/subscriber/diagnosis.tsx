// Was it their line, our network or the server?

import { pluralize } from "../../format.ts";
import type { Cause } from "../../quality.ts";
import { getZone } from "../../session.ts";
import { formatTimeRange } from "../../time.ts";
import type { Timeline } from "../../timeline.ts";

interface DiagnosisProps {
  timeline: Timeline;
  /** One for each window. */
  diagnoses: Record<Cause, boolean | null>[];
  /** The cell or NAS of each window. */
  peerLabels: (string | undefined)[];
}

export function Diagnosis({ timeline, diagnoses, peerLabels }: DiagnosisProps) {
  const causes: { cause: Cause; title: string; explain: (peers: string) => string }[] = [
    {
      cause: "line",
      title: "Their line",
      explain: (peers) => `Delay or loss towards the subscriber, which other lines on ${peers} did not have.`,
    },
    {
      cause: "network",
      title: "Our network",
      explain: (peers) => `Delay or loss that other lines on ${peers} had too.`,
    },
    {
      cause: "server",
      title: "The servers",
      explain: () => "Delay or loss beyond the probe, which the network as a whole did not have.",
    },
  ];
  const renderCause = ({ cause, title, explain }: (typeof causes)[number]) => {
    const states = diagnoses.map((diagnosis) => diagnosis[cause]);
    const degradedIndexes = [...states.keys()].filter((index) => states[index]);
    const measuredCount = states.filter((state) => state !== null).length;
    const formatWindow = (index: number) =>
      formatTimeRange(timeline.windows[index]!.start, timeline.windows[index]!.end, getZone());
    const peers = [...new Set(degradedIndexes.map((index) => peerLabels[index] ?? "the network"))].join(", ");
    const [badgeClass, badge] =
      degradedIndexes.length > 0
        ? ["bad", "degraded"]
        : measuredCount > 0
          ? ["good", "no fault seen"]
          : ["", "not measured"];
    return (
      <section key={cause} class="panel" aria-label={title}>
        <div class="panel-head">
          <h2>{title}</h2>
          <span class={`badge ${badgeClass}`}>{badge}</span>
        </div>
        <div class="strip" aria-hidden="true">
          {states.map((state, index) => (
            <i class={state === null ? "" : state ? "bad" : "good"} title={formatWindow(index)} />
          ))}
        </div>
        <p>
          Degraded in {degradedIndexes.length} of {pluralize(measuredCount, "measured window")}.
        </p>
        {degradedIndexes.length > 0 && (
          <>
            <p>Last: {formatWindow(degradedIndexes.at(-1)!)}</p>
            <p class="note">{explain(peers)}</p>
          </>
        )}
      </section>
    );
  };
  return <div class="diagnoses wide">{causes.map(renderCause)}</div>;
}
