// Choosing among the dimensions that have values on this network.

import { Link, buildChangedUrl, getChoice } from "../location.tsx";
import { getDimensionLabel, sortDimensions, useSession } from "../session.ts";
import { type Timeline, useRows } from "../timeline.ts";
import { useRef } from "preact/hooks";

/** The selected dimension is that of the URL, else the first of `preferred` that has values, else the first that has. */
export function useDimensions(timeline: Timeline, preferred: string[] = []) {
  const session = useSession();
  const result = useRows<{ dimension: string }>(timeline, "dimensions", {});
  // The previous list stays while another range loads, so that the controls keep their position and focus.
  const names = useRef<string[]>([]);
  names.current = result.data?.map(({ dimension }) => dimension) ?? names.current;
  const dimensions = sortDimensions(names.current);
  const fallback = preferred.find((name) => dimensions.includes(name)) ?? dimensions[0];
  return { dimensions, dimension: getChoice("dimension", sortDimensions(session.dimensions)) ?? fallback, result };
}

export const DimensionTabs = ({ dimensions, selected }: { dimensions: string[]; selected?: string }) =>
  dimensions.length > 0 && (
    <div class="controls wide">
      <nav class="segments" aria-label="Dimension">
        {dimensions.map((dimension) => (
          <Link
            key={dimension}
            href={buildChangedUrl({ dimension, value: null, by: null })}
            aria-current={dimension === selected}
          >
            {getDimensionLabel(dimension)}
          </Link>
        ))}
      </nav>
    </div>
  );
