// The signed-in user, and what the server reports about its store.

import { createContext } from "preact";
import { useContext } from "preact/hooks";
import { getParameter } from "./location.tsx";
import { BROWSER_ZONE, isValidZone } from "./time.ts";

const ROLES = ["viewer", "support", "analyst", "admin"] as const;
export type Role = (typeof ROLES)[number];

export interface Session {
  user: string;
  role: Role;
  /** The zone of the store's hours and days. */
  timezone: string;
  dimensions: string[];
}

export const SessionContext = createContext<Session | null>(null);
export const useSession = () => useContext(SessionContext)!;

/** Only hides controls: the server enforces roles. */
export const hasRole = (session: Session, role: Role) => ROLES.indexOf(session.role) >= ROLES.indexOf(role);

/** Returns the zone in which times are shown and entered. */
export function getZone(): string {
  const zone = getParameter("zone");
  return zone && isValidZone(zone) ? zone : BROWSER_ZONE;
}

const DIMENSION_LABELS = new Map([
  ["category", "Category"],
  ["service", "Service"],
  ["application", "Application"],
  ["domain", "Domain"],
  ["remote_network", "Remote network"],
  ["remote_asn", "Remote ASN"],
  ["nas", "NAS"],
  ["cell", "Cell"],
  ["region", "Region"],
  ["terminal", "Terminal"],
  ["ip_version", "IP version"],
]);

export const getDimensionLabel = (name: string) => DIMENSION_LABELS.get(name) ?? name;

/** Omits `all`, and puts the built-in dimensions first. */
export const sortDimensions = (names: string[]) =>
  [...new Set([...DIMENSION_LABELS.keys(), ...names])].filter((name) => name !== "all" && names.includes(name));
