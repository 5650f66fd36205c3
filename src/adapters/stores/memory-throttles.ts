import {
  assignSlots,
  type BacklogSummary,
  type Slot,
  type SlotClaim,
  type Throttles,
  type WindowShare,
} from "../../core/journal/throttles.ts";

/** The throttles of a store in memory. */
export class MemoryThrottles implements Throttles {
  readonly #slots = new Map<string, Slot & { throttle: string; until: number }>();
  #backlogs: (BacklogSummary & { throttle: string; queue: string; until: number })[] = [];

  async take(claim: SlotClaim): ReturnType<Throttles["take"]> {
    const { throttle, queue, now, slotsUntil, waitsUntil } = claim;
    const window = new Map<string, WindowShare>();
    let nextAt: number | undefined;
    for (const slot of this.#slots.values()) {
      const { id, tenant, until } = slot;
      if (until < now) this.#slots.delete(id);
      else if (slot.throttle === throttle) {
        const { requests = 0, tokens = 0 } = window.get(tenant) ?? {};
        window.set(tenant, { tenant, requests: requests + 1, tokens: tokens + slot.tokens });
        nextAt = Math.min(nextAt ?? until, until);
      }
    }
    this.#backlogs = this.#backlogs.filter((each) => each.queue !== queue && each.until >= now);
    const others = this.#backlogs.filter((each) => each.throttle === throttle);
    const { slots, waiting } = assignSlots(claim, [...window.values()], others);
    for (const slot of slots) this.#slots.set(slot.id, { ...slot, throttle, until: slotsUntil });
    for (const backlog of waiting) this.#backlogs.push({ ...backlog, throttle, queue, until: waitsUntil });
    return { granted: slots.map(({ id }) => id), nextAt };
  }

  async finish(slotId: string, tokens: number, until: number): Promise<void> {
    const slot = this.#slots.get(slotId);
    if (slot) Object.assign(slot, { tokens, until: Math.min(slot.until, until) });
  }
}

/** Shared by the runs that each have a store to themselves, such as those of `agent.run()` and of an eval. */
export const processThrottles: Throttles = new MemoryThrottles();
