// The URL holds the view.

import type { ComponentProps } from "preact";
import { useEffect, useState } from "preact/hooks";

/** A null or undefined value is omitted, and an array repeats its parameter. */
export type QueryValues = Record<string, string | number | boolean | readonly string[] | null | undefined>;

const TIME_PARAMETERS = ["range", "from", "to", "zone"];

const readParameters = () => new URLSearchParams(location.search);
export const getParameter = (name: string) => readParameters().get(name);
export const listParameter = (name: string) => readParameters().getAll(name);

/** Returns the parameter `name` if it is one of `choices`. */
export const getChoice = <T extends string>(name: string, choices: readonly T[]) =>
  choices.find((choice) => choice === getParameter(name));

export const listKeys = <T extends string>(object: Record<T, unknown>) => Object.keys(object) as T[];

export function buildQuery(values: QueryValues, parameters = new URLSearchParams()): string {
  for (const [name, value] of Object.entries(values)) {
    parameters.delete(name);
    for (const item of [value ?? []].flat()) parameters.append(name, String(item));
  }
  return `?${parameters}`;
}

/** Returns the URL of this view with `changes`. */
export const buildChangedUrl = (changes: QueryValues) => buildQuery(changes, readParameters());

/** Returns the URL of another view over the same time. */
export const buildPageUrl = (values: QueryValues) =>
  buildQuery({ ...Object.fromEntries(TIME_PARAMETERS.map((name) => [name, getParameter(name)])), ...values });

export function navigate(url: string, method: "pushState" | "replaceState" = "pushState") {
  history[method](null, "", url);
  dispatchEvent(new PopStateEvent("popstate"));
}

export const changeParameters = (changes: QueryValues) => navigate(buildChangedUrl(changes));

/** Renders the calling component, and so its descendants, whenever the URL changes. */
export function useLocation() {
  const [, setSearch] = useState(location.search);
  useEffect(() => {
    const update = () => setSearch(location.search);
    addEventListener("popstate", update);
    return () => removeEventListener("popstate", update);
  }, []);
}

type LinkProps = Pick<ComponentProps<"a">, "children" | "class" | "title" | "aria-current" | "aria-label"> & {
  href: string;
};

export function Link(props: LinkProps) {
  const handleClick = (event: MouseEvent) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    navigate(props.href);
  };
  return <a {...props} onClick={handleClick} />;
}
