// `stepwell/extend`: what the built-in features need beyond the main entry. These exports may change in any release.

// Models, messages and prices.
export { type EmbedderSource, embedder } from "./adapters/providers/names.ts";
// Stores, and a feature's own tables in one.
export { defaultStore, type Location, placeOf, withoutSecrets } from "./adapters/stores/location.ts";
export { isMissing, openStore } from "./adapters/stores/open.ts";
export { openPart } from "./adapters/stores/part.ts";
export { REPLACED, type ReplacedEntry, rewindMemory } from "./adapters/stores/rewound-memory.ts";
export { all, type Dialect, type Part, TYPES, UNLIMITED, type Value, type Work } from "./adapters/stores/sql.ts";
export { memoriesOf } from "./adapters/stores/tenant-column.ts";
export { eraseThreadFolders, threadFolder, threadFoldersOf } from "./adapters/stores/thread-folders.ts";
export { cacheOwner, clearCached, eraseCached } from "./adapters/stores/user-data.ts";
// Definitions: the inside of an agent or a workflow.
export { type Agent, configOf } from "./core/agent/agent.ts";
export { ANSWER_TOOL } from "./core/agent/answer.ts";
export { agentOf } from "./core/agent/define.ts";
export { OWN_TOOLS } from "./core/agent/own-tools.ts";
// Interceptors, which replace the outside world for a run, and the recorded outcomes that they can serve.
export type { Frame, Interceptor } from "./core/call/definition.ts";
export {
  adopting,
  COMMON_OPTIONS,
  type Definition,
  definitionOf,
  familyOf,
  requireDefinition,
} from "./core/call/definition.ts";
export { type Answer, FOR_SUB_AGENTS } from "./core/call/middleware.ts";
// The read model: a run's typed records, its thread's state, and the requests that it sent.
export { RequestLog, transcriptRequest } from "./core/context/requests.ts";
export { describePart } from "./core/context/summary.ts";
export { currentRunIn, trackSteps, watchDeletion } from "./core/engine/current-step.ts";
export type { PlannedStep } from "./core/engine/execute-step.ts";
export { never } from "./core/engine/execution.ts";
// Isolated runtimes, and copies of runs.
export { systemHost } from "./core/engine/lease.ts";
export { type Scope, stubbed } from "./core/engine/scope.ts";
export type { Question, Step, StepResult } from "./core/engine/step.ts";
export { afterEachWrite } from "./core/engine/write-listeners.ts";
export type { Fork, StoredDecision } from "./core/journal/events.ts";
export { FORMAT, isOver, type JournalEvent, type RunHeader, UNFINISHED } from "./core/journal/events.ts";
export { type DataSubject, sourcesOf, subjectKey } from "./core/journal/indexes.ts";
export { runNotFound } from "./core/journal/journal.ts";
export { allRuns, findRun, readHeader } from "./core/journal/store.ts";
export { checkTenantId } from "./core/journal/tenants.ts";
export { addUsage, NO_USAGE, type Spending } from "./core/journal/usage.ts";
export { currentTenant } from "./core/limits/current-account.ts";
export type { Bill } from "./core/model/client.ts";
export { type ReplyPart, textOf } from "./core/model/messages.ts";
export { isModel, type LanguageModel } from "./core/model/model.ts";
export { listingOf, type Tariff } from "./core/model/price.ts";
export { valuesAt } from "./core/policy/rules.ts";
export { copyOf, importRuns, withoutClaims } from "./core/runtime/copy.ts";
export { keptIn } from "./core/runtime/delete-hooks.ts";
export { withoutWrites } from "./core/runtime/fork-interceptor.ts";
export { tenantStore } from "./core/runtime/tenant-store.ts";
export { answerTo } from "./core/runtime/typed-answer.ts";
// Tools and schemas.
export { isFileLike } from "./core/thread/files.ts";
export { CALL_REASONS, describeIncomplete, isIncomplete } from "./core/thread/outcome.ts";
export { RecordedResults } from "./core/thread/recorded-results.ts";
export { type RecordedStep, type RecordedSteps, recordedSteps } from "./core/thread/recorded-steps.ts";
export type { Started, ThreadRecord } from "./core/thread/records.ts";
// What a step or a record is.
export {
  childOf,
  isAction,
  isBeforeRun,
  isDirectCall,
  isModelRequest,
  isOpeningHook,
  isRepair,
  isSleep,
  isTurn,
  isWorkflowStep,
  readsConversation,
  toolNameOf,
} from "./core/thread/records.ts";
export { toCallResult } from "./core/thread/results.ts";
export type { Span } from "./core/thread/spans.ts";
export { StandingWrites } from "./core/thread/standing-writes.ts";
export { foldThread, isCut } from "./core/thread/state.ts";
export { abridge } from "./core/thread/tokens.ts";
export type { Block, Breakdown, Config, SentRequest, Setup } from "./core/thread/values.ts";
export { type CallView, type RecordedRun, RunView, readRuns, recordPages } from "./core/thread/view.ts";
export { Catalogue } from "./core/tool/catalogue.ts";
export { type Parsed, validatorFor } from "./core/tool/schema.ts";
export type { Asking, Awaitable } from "./core/tool/tool.ts";
export { type ToolEntry, Toolset } from "./core/tool/toolset.ts";
export { inMemoryObservers } from "./wiring/in-memory-observers.ts";
export { type IsolatedRuntimeOptions, isolatedRuntime } from "./wiring/isolated-runtime.ts";
export type { AsToolOptions } from "./wiring/runnable.ts";
export { nestedRuns } from "./wiring/runnable.ts";
