import { createRequire } from "node:module";

/** What we call ourselves to the other side. */
export const IDENTITY: { name: string; version: string } = {
  name: "stepwell",
  version: createRequire(import.meta.url)("../../package.json").version,
};
