import { VERSION } from "../files/package.ts";

/** What we call ourselves to the other side. */
export const IDENTITY: { name: string; version: string } = {
  name: "stepwell",
  version: VERSION,
};
