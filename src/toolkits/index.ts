export { askUser } from "./ask-user.ts";
export { cacheResults } from "./cache.ts";
export { calculator } from "./calculator.ts";
export { skills } from "./skills.ts";
export { type WorkspaceOptions, workspace } from "./workspace.ts";
