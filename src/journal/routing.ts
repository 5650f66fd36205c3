import type { EventOf } from "./events.ts";

/** Why a turn went to the model that answered it. */
export interface Route {
  model: string;
  /** Such as `"planning"`, `"routine"`, `"recovery"`, `"escalated"` or `"fallback"`. */
  reason: string;
  /** Another model answered first, and its reply was not good enough. */
  escalated?: boolean;
}

/** How the turns of a run were routed. */
export interface Routing {
  /** The turns of each model and reason, in the order of first use. */
  routes: { model: string; reason: string; turns: number }[];
  /** The share of those turns that were escalated. */
  escalationRate: number;
}

/** The counts behind {@link Routing}. */
export type Routes = Pick<Routing, "routes"> & { turns: number; escalated: number };

/** The counts after one more step, which changes them if it is a routed turn. */
export function addRoute(routes: Routes | undefined, { kind, value }: EventOf<"ended">): Routes | undefined {
  const taken: Route | undefined = kind === "model" ? Object(value).route : undefined;
  if (!taken) return routes;
  const { model, reason, escalated } = taken;
  const counts = routes ?? { routes: [], turns: 0, escalated: 0 };
  const leg = counts.routes.find((leg) => leg.model === model && leg.reason === reason);
  if (leg) leg.turns++;
  else counts.routes.push({ model, reason, turns: 1 });
  counts.turns++;
  if (escalated) counts.escalated++;
  return counts;
}
