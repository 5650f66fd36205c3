export type { Caller } from "./access.ts";
export type { ServerConfig, ServerOptions } from "./options.ts";
export { createServer, type ListenOptions, type Server } from "./server.ts";
