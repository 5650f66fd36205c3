import { invalidOption } from "../../util/errors.ts";

/** Refuses a channel's name that could not be part of a path. */
export function checkName(name: string): void {
  if (typeof name !== "string" || !/^[a-z0-9][a-z0-9-]{0,39}$/.test(name))
    throw invalidOption("A channel's name must have 1 to 40 lowercase letters, digits and hyphens.", name);
}
