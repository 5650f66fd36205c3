export { askUser } from "./ask-user.ts";
export { calculator } from "./calculator.ts";
export { type WorkspaceOptions, workspace } from "./workspace.ts";
