import { syncBuiltinESMExports } from "node:module";
import os from "node:os";

/** Makes this process count as a machine of its own, so that only a lease or a heartbeat tells others of its death. */
export function becomeOwnMachine() {
  os.hostname = () => `machine-${process.pid}`;
  syncBuiltinESMExports();
}
