// What a thread's steps have let in and done, as far as the policy checks need to know.

import type { Failure } from "../../util/errors.ts";
import { hash } from "../../util/hash.ts";
import type { Json } from "../../util/json.ts";
import { canonical, tookEffect } from "../../util/json.ts";
import { without } from "../../util/maps.ts";
import { stepInDoubt } from "../engine/in-doubt.ts";
import { isStubbedWrite, isWithin, type Label, type Place, type Request, UNDO } from "../journal/events.ts";
import type { ReplyPart } from "../model/messages.ts";
import type { Ended, Started, ThreadRecord } from "./records.ts";
import type { CallMeta, CallReport } from "./values.ts";

/** A taint rule as a thread keeps it. */
export type SharedRule = { id: string; except: string[] };

/** Where untrusted content has come into a thread. Nothing takes it out again: no approval, summary or later run. */
export class Taint {
  /** What tainted the whole thread first. */
  private source: string | undefined;
  /** The open calls that are sealed, by path, and what has tainted the inside of each. */
  private sealed = new Map<string, string | undefined>();

  /** The taint rules of the thread's sub-agents. */
  sharedRules: SharedRule[] = [];

  /** Whether a place is inside a sealed call. */
  isSealed(path: string): boolean {
    return [...this.sealed.keys()].some((scope) => isWithin(path, scope));
  }

  /** The tool or middleware whose content has reached a place in the run, if any has. */
  at(path: string): string | undefined {
    if (this.source !== undefined || this.sealed.size === 0) return this.source;
    return [...this.sealed].find(([scope, source]) => source !== undefined && isWithin(path, scope))?.[1];
  }

  apply(record: ThreadRecord): void {
    if (record.type === "run-created") this.sealed.clear();
    if ((record.type === "run-created" || record.type === "steered") && record.untrusted) this.source ??= "a message";
    if (record.type === "started" && record.kind === "call" && record.meta.sealed)
      this.sealed.set(record.path, undefined);
    if (record.type === "noted" && record.kind === "taint-rule") this.sharedRules.push(record.value);
    if (record.type !== "ended") return;
    const { path } = record;
    if (record.kind === "call") {
      const { meta, value, error } = record;
      // A seal vouches for a result. An error may quote anything.
      const leaked = error && this.sealed.get(path);
      if (!error) this.sealed.delete(path);
      if (leaked || meta.untrusted === true || (meta.untrusted && error) || value?.untrusted)
        this.#add(path, leaked || meta.tool);
    } else if (record.kind === "step" && record.meta?.untrusted) this.#add(path, path);
    else if (record.kind === "signal" && record.meta.untrusted && record.value !== undefined) this.#add(path, path);
    else if (record.kind === "background")
      for (const report of record.value?.reports ?? []) this.#applyReport(path, report);
    else if (record.kind === "before" && record.value?.untrusted) this.#add(path, record.meta.name);
    else if (record.kind === "model" && record.value?.content.some(isFromOutside)) this.#add(path, "a provider's tool");
  }

  #applyReport(path: string, { taint, rules = [] }: CallReport): void {
    if (taint !== undefined) this.#add(path, taint);
    this.sharedRules.push(...rules.filter(({ id }) => !this.sharedRules.some((rule) => rule.id === id)));
  }

  #add(path: string, source: string): void {
    const seal = [...this.sealed.keys()].findLast((scope) => scope !== path && isWithin(path, scope));
    if (seal === undefined) this.source ??= source;
    else this.sealed.set(seal, this.sealed.get(seal) ?? source);
  }
}

const isFromOutside = ({ type }: ReplyPart) => type === "tool-result" || type === "source";

/** A call that has begun, with its arguments as the model wrote them and as they were repaired or edited. */
interface Begun {
  tool: string;
  inputs: (Json | undefined)[];
  /** The earlier call that it is taken to be a retry of. Its success ends that doubt, and no other. */
  retries?: Unsettled;
  /** Of an agent or a workflow: the writes inside it that have been made and not undone, by path. */
  done?: Map<string, WriteInside>;
}

/** A write inside a call, with the name of its tool or its step. */
export interface WriteInside {
  name: string;
  input: Json | undefined;
  /** It has failed, and may have happened. */
  isUnsure: boolean;
  /** A `once` key keeps it from being made again. */
  hasKey: boolean;
}

/** A call that may have happened. Until that is settled, every call of its tool needs approval. */
interface Unsettled {
  /** For a workflow's step, that of the innermost call around it, if there is one. */
  tool?: string;
  inputs: Begun["inputs"];
}

/** A write of the latest run whose outcome is not known. */
interface OpenWrite extends Unsettled {
  about: Pick<Request, "tool" | "toolCallId" | "input">;
  /** It has thrown or timed out. Otherwise it has no result. */
  hasFailed?: true;
  /** It was stubbed, or copied from another run, so nobody is to be asked about it. */
  isForeign: boolean;
  /** The key of a workflow's step that no `once` key protects. */
  step?: string;
  hasKey: boolean;
  requestId?: string;
}

/** A write that its run has left in the inbox. */
export type Doubt = Pick<Request, "id" | "runId" | "path"> & Unsettled & Pick<OpenWrite, "step">;

/** What a step is known by in another run. The position of an item of `map()` says nothing there. */
export const stepKeyOf = (path: string): string => path.slice(path.lastIndexOf("/") + 1).replace(/^item-\d+$/, "item");

/** Whether calling it again could repeat a write that nothing else holds back. */
const hasWritten = (call: Begun | undefined) =>
  [...(call?.done?.values() ?? [])].some(({ isUnsure, hasKey }) => !isUnsure && !hasKey);

/** A model's script lists its own calls when it fails. That is routine, so only a call that the next script repeats is asked about. */
export const isScriptFailure = ({ code }: Failure): boolean => code === "script_failed";

const signatureOf = (tool: string, input: Json | undefined) => `${tool} ${canonical(input)}`;

/** The fingerprint that tells one write from another. */
export const writeFingerprint = (tool: string, input: Json): string => hash(signatureOf(tool, input), 16);

/** The writes of a thread that are in doubt, and those that the agents of its latest run have made. */
export class Writes {
  /** The signatures of the calls that may or may not have happened. */
  private inDoubt = new Set<string>();
  /** The calls that may have happened, with no request to say whether. Each stays until a person approves another call. */
  private unlisted = new Set<Unsettled>();
  /** By the id of its request. */
  readonly doubts = new Map<string, Doubt>();
  /** The calls that have begun and not ended, by path. */
  private begun = new Map<string, Begun>();
  /** By path. */
  private open = new Map<string, OpenWrite>();
  /** Whether the latest run has been executed. What a fork has before that is copied. */
  private hasStarted = false;
  /** By fingerprint or tool, and then by the path of the call: the scope of the agent that made it. */
  private made = new Map<string, Map<string, string | undefined>>();

  /** The paths of the calls with which the latest run has gone into the background. Their reports say what became of their writes. */
  private background: string[] = [];

  /** Whether a call of a tool, which has these names, could repeat one that may have happened. A model may word it otherwise. */
  isInDoubt(names: readonly string[], ...inputs: Json[]): boolean {
    if (this.inDoubt.size + this.unlisted.size + this.doubts.size + this.open.size === 0) return false;
    const all = [...this.#unsettled(), ...this.doubts.values()];
    return names.some(
      (name) =>
        all.some(({ tool }) => tool === name) || inputs.some((input) => this.inDoubt.has(signatureOf(name, input))),
    );
  }

  /** Whether an earlier run has left a step with the key of this one in the inbox. In a tool, the call is asked about instead. */
  isStepInDoubt(path: string): boolean {
    if (this.doubts.size === 0) return false;
    const key = stepKeyOf(path);
    return [...this.doubts.values()].some(({ tool, step }) => tool === undefined && step === key);
  }

  /** Those of a tool's names that have a doubt which a call that a person approves can end. */
  unsettledOf(names: readonly string[]): string[] {
    return names.filter((name) => this.#unsettled().some(({ tool }) => tool === name));
  }

  /** The paths of this run's writes that have thrown or timed out, and that nobody has looked into. */
  get failures(): string[] {
    return [...this.open].flatMap(([path, { hasFailed, isForeign }]) => (hasFailed && !isForeign ? path : []));
  }

  /** The writes that the open call at a path has made and not undone. */
  inside(path: string): WriteInside[] {
    return [...(this.begun.get(path)?.done?.values() ?? [])];
  }

  /** The tools of the writes at or inside a path that have begun and may or may not have happened. */
  unsureWithin(scope: string): string[] {
    return [...this.open].flatMap(([path, { tool }]) => (tool !== undefined && isWithin(path, scope) ? tool : []));
  }

  /** What a request says of the write at a path. */
  about(path: string): OpenWrite["about"] {
    return this.open.get(path)?.about ?? {};
  }

  /** Counts a write as made, or as about to be. `isRepeat` finds it by its fingerprint, and by its tool's name. */
  add(fingerprint: string, tool: string, { path, scope }: Place): void {
    for (const key of [fingerprint, tool]) this.made.set(key, (this.made.get(key) ?? new Map()).set(path, scope));
  }

  /** Whether an agent other than the one at `place` has made this write, at a path that counts. */
  isRepeat(key: string, place: Place, counts: (path: string) => boolean): boolean {
    return [...(this.made.get(key) ?? [])].some(([path, scope]) => scope !== place.scope && counts(path));
  }

  apply(record: ThreadRecord): void {
    if (record.type === "started") this.#start(record);
    else if (record.type === "ended") this.#end(record);
    else if (record.type === "abandoned") this.open.delete(record.path);
    else if (record.type === "run-ended") for (const request of record.requests ?? []) this.#await(request);
    else if (record.type === "run-started") {
      this.hasStarted = true;
      for (const id of record.closes ?? []) this.doubts.delete(id);
    } else if (record.type === "noted" && record.kind === "settled") {
      const { id, happened, isTold } = record.value;
      const doubt = this.doubts.get(id);
      if (!happened) this.#mark(doubt, "delete");
      else if (doubt && !isTold) this.#hold(doubt);
      this.doubts.delete(id);
    } else if (record.type === "backgrounded") this.background = record.calls.map(({ path }) => path);
    else if (record.type === "run-created") {
      for (const call of this.background.splice(0))
        for (const each of [this.open, this.begun])
          for (const path of each.keys()) if (isWithin(path, call)) each.delete(path);
      for (const [path, write] of this.open) {
        // A write that the last run left without a result puts every call around it in doubt, such as a workflow's.
        if (!write.hasFailed) for (const begun of this.#callsAround(path)) this.#mark(begun, "add");
        if (!this.doubts.has(write.requestId ?? "")) this.#hold(write);
      }
      // The model is never told how far such a call got.
      for (const begun of this.begun.values()) if (hasWritten(begun)) this.#hold(begun);
      for (const each of [this.open, this.begun, this.made]) each.clear();
      this.hasStarted = false;
    }
  }

  #start(record: Started): void {
    const { path, effect, claim, input } = record;
    let about: OpenWrite["about"] = { input: input as Json | undefined };
    if (record.kind === "call") {
      const { tool, id: toolCallId, print } = record.meta;
      const inputs = [record.call?.part.input, ...(record.input === undefined ? [] : [record.input])];
      this.open.delete(path);
      this.begun.set(path, { tool, inputs, retries: this.#retriedBy(record.meta, inputs) });
      about = { tool, toolCallId, input: inputs.at(-1) };
      if (print) this.add(print, tool, record);
    }
    const isStubbed = isStubbedWrite(record);
    if (effect !== "write" && !isStubbed) return;
    const { tool, inputs = [about.input] } = this.#callsAround(path).at(-1) ?? {};
    const hasKey = claim !== undefined || (record as Label).meta?.keyed === true;
    const step = record.kind === "step" && !hasKey ? stepKeyOf(path) : undefined;
    this.open.set(path, { tool, inputs, about, step, hasKey, isForeign: isStubbed || !this.hasStarted });
  }

  #end(record: Ended): void {
    const { path, error } = record;
    const write = this.open.get(path);
    if (write && error?.unsure) write.hasFailed = true;
    else if (write) this.open = without(this.open, path);
    if (write && this.begun.size > 0) this.#tellCalls(record, write);
    if (record.kind === "background")
      for (const { unsettled = [], input } of record.value?.reports ?? [])
        for (const tool of unsettled) this.#hold({ tool, inputs: [input] });
    if (record.kind !== "call") return;
    const { meta } = record;
    const begun = this.begun.get(path);
    if (begun) this.begun = without(this.begun, path);
    if (error) {
      if (error.unsure) this.#mark(begun, "add");
      const isCovered =
        write || [...this.open].some(([inner, { tool }]) => tool === meta.tool && isWithin(inner, path));
      if ((hasWritten(begun) && !isScriptFailure(error)) || (error.unsure && !isCovered))
        this.#hold(begun ?? { tool: meta.tool, inputs: [] });
    } else {
      // A call that has got its result by a `once` key has never begun.
      const retried = begun ? begun.retries : this.#retriedBy(meta, [record.call?.part.input]);
      if (retried) this.#settle(retried);
      if (this.inDoubt.size > 0) this.#mark(begun, "delete");
    }
    if (meta.print && !tookEffect(error) && !error?.unsure)
      for (const key of [meta.print, meta.tool]) this.made.get(key)?.delete(path);
    else if (meta.print) this.add(meta.print, meta.tool, record);
  }

  /** Tells the calls around a write how it has ended. */
  #tellCalls({ path, kind, error }: Ended, { about, hasKey }: OpenWrite): void {
    for (const [call, begun] of this.begun) {
      if (call === path || !isWithin(path, call)) continue;
      if (kind === UNDO) {
        if (tookEffect(error)) begun.done?.delete(path.slice(0, path.lastIndexOf("/")));
      } else if (tookEffect(error) || error?.unsure) {
        const name = about.tool ?? path.slice(call.length + 1);
        begun.done ??= new Map();
        begun.done.set(path, { name, input: about.input, isUnsure: error?.unsure === true, hasKey });
      }
    }
  }

  /** The doubts that have no request yet, the oldest first. */
  #unsettled(): Unsettled[] {
    return [...this.unlisted, ...[...this.open.values()].filter(({ hasFailed }) => hasFailed)];
  }

  /** The one doubt that an approved call stands for. Where it could be any of several writes, a person has to say so in the inbox. */
  #retriedBy({ tool, settles = [] }: CallMeta, inputs: Begun["inputs"]): Unsettled | undefined {
    if (settles.length + this.inDoubt.size === 0) return undefined;
    const all = this.#unsettled();
    const given = inputs.map((input) => canonical(input));
    const candidates = all.filter((each) => each.tool !== undefined && settles.includes(each.tool));
    const same = [...candidates, ...all.filter((each) => each.tool === tool)].find((each) =>
      each.inputs.some((input) => given.includes(canonical(input))),
    );
    return same ?? (candidates.length === 1 ? candidates[0] : candidates.find((each) => this.unlisted.has(each)));
  }

  #settle(doubt: Unsettled): void {
    this.unlisted.delete(doubt);
    for (const [path, write] of this.open) if (write === doubt) this.open.delete(path);
  }

  #hold({ tool, inputs }: Unsettled): void {
    if (tool !== undefined) this.unlisted.add({ tool, inputs });
  }

  #await({ id, runId, path }: Request): void {
    const write = this.open.get(stepInDoubt(path));
    if (!write) return;
    write.requestId = id;
    this.doubts.set(id, { id, runId, path, tool: write.tool, inputs: write.inputs, step: write.step });
  }

  /** The outermost first. */
  #callsAround(path: string): Begun[] {
    return [...this.begun].flatMap(([call, begun]) => (isWithin(path, call) ? [begun] : []));
  }

  #mark(call: Unsettled | undefined, how: "add" | "delete"): void {
    if (call?.tool !== undefined) for (const input of call.inputs) this.inDoubt[how](signatureOf(call.tool, input));
  }
}
