import { createHash } from "node:crypto";
import { readFileSync, statSync } from "node:fs";
import { basename } from "node:path";
import {
  all,
  type Dialect,
  defaultStore,
  type EmbedderSource,
  embedder,
  type Location,
  openPart,
  type Part,
  TYPES,
  type Work,
} from "../../extend.ts";
import { StepwellError, type Tool, tool } from "../../index.ts";
import { messageOf } from "../../util/errors.ts";
import { checkOptions } from "../../util/options.ts";
import { passagesOf } from "../../util/search/passages.ts";
import { checkReranker, type Reranker, rerank, rerankedFor } from "../../util/search/reranker.ts";
import { Folder } from "../toolkits/folder.ts";
import { extract, isDocument, READER_VERSION, type Section } from "./extract.ts";
import { spaceOf, TextIndex } from "./text-index.ts";

/** Which documents to search, and where their index is kept. */
export interface DocumentsOptions {
  /** Its text, Markdown, HTML and PDF files are searched, at any depth. */
  folder: string;
  /**
   * Where the index is kept, in the same form as a runtime's `store`. Default `STEPWELL_STORE`, or
   * `".stepwell/runs.db"`.
   */
  store?: Location;
  embedder?: EmbedderSource;
  /** Reads the best matches of each query, and decides their order. */
  reranker?: Reranker;
  reindex?: boolean;
}

/** A passage that matches a query. `source` is its file, relative to the folder. */
export interface Match {
  source: string;
  page?: number;
  /** The headings above it, as in "Leave > Sweden". */
  heading?: string;
  text: string;
  score: number;
}

/** What bringing the index up to date did. A skipped file is reported until it is fixed. */
export interface Synced {
  indexed: string[];
  removed: string[];
  skipped: { source: string; reason: string }[];
}

const MAX = { files: 50_000, bytes: 50 * 2 ** 20, passage: 1000, named: 20 };
/** A Markdown table. The group is its header. */
const TABLE = /^(\|.*\n\|[ :|-]+\n)(?:\|.*\n?(?!.*\n\|[ :|]*-[ :|-]*\n))*(?:\|.*)?/gm;
const json = JSON.stringify;

const schema = (dialect: Dialect) => `
CREATE TABLE documents (space TEXT NOT NULL, source TEXT NOT NULL, stamp TEXT NOT NULL, hash TEXT NOT NULL, problem TEXT, PRIMARY KEY (space, source));
CREATE TABLE passages (n ${TYPES[dialect].serial}, space TEXT NOT NULL, source TEXT NOT NULL, text TEXT NOT NULL, body TEXT NOT NULL);
CREATE INDEX passages_source ON passages (space, source);
${TextIndex.schema(dialect, "passages")}`;

/** Opens the index of a folder of documents. */
export async function openDocuments(options: DocumentsOptions): Promise<Documents> {
  checkOptions(options, ["folder", "store", "embedder", "reranker", "reindex"], "openDocuments()");
  checkReranker(options.reranker);
  const [folder, model] = [new Folder(String(options.folder)), embedder(options.embedder)];
  return openPart(options.store ?? defaultStore(), "documents", schema, async (part) => {
    return new Documents(
      folder,
      part,
      await TextIndex.open(part, "passages", model, options.reindex),
      options.reranker,
    );
  });
}

/** A folder that can be searched. Make one with `openDocuments()`. */
export class Documents {
  readonly #folder: Folder;
  readonly #part: Part;
  readonly #index: TextIndex;
  readonly #reranker: Reranker | undefined;
  readonly #space: string;
  /** By source, the file as this process has read it. Machines that share an index have the same files with other times. */
  readonly #seen = new Map<string, string>();
  #syncing: Promise<Synced> | undefined;

  constructor(folder: Folder, part: Part, index: TextIndex, reranker?: Reranker) {
    this.#folder = folder;
    this.#part = part;
    this.#index = index;
    this.#reranker = reranker;
    this.#space = spaceOf(folder.root);
  }

  /** Indexes the files that are new or have changed, and drops those that are gone. Every search does this first. */
  sync(): Promise<Synced> {
    this.#syncing ??= this.#sync().finally(() => {
      this.#syncing = undefined;
    });
    return this.#syncing;
  }

  /** The passages that match a query, the best first. */
  async search(options: { query: string; limit?: number; signal?: AbortSignal }): Promise<Match[]> {
    checkOptions(options, ["query", "limit", "signal"], "search()");
    await this.sync();
    return this.#find(options);
  }

  async #find({ query = "", limit = 5, signal }: Parameters<Documents["search"]>[0]): Promise<Match[]> {
    const scores = await this.#index.search(this.#space, String(query), {
      limit: Math.min(Math.ceil(limit), 1e6),
      signal,
    });
    const ranked = [...scores]
      .sort((a, b) => b[1] - a[1])
      .slice(0, this.#reranker ? Math.max(limit, rerankedFor(limit)) : limit);
    const rows = await this.#part.read(() =>
      all<{ n: number; body: string }>(
        "SELECT n, body FROM passages WHERE n IN ?",
        ranked.map(([n]) => n),
      ),
    );
    const passages = new Map(rows.map(({ n, body }) => [n, JSON.parse(body)]));
    const found: Match[] = ranked.flatMap(([n, score]) => (passages.has(n) ? { ...passages.get(n), score } : []));
    const texts = found.slice(0, rerankedFor(limit)).map(searchTextOf);
    const reranked = this.#reranker && (await rerank(this.#reranker, String(query), texts, signal));
    const matches = reranked ? found.map((match, index) => ({ ...match, score: reranked[index] ?? 0 })) : found;
    return matches.sort((a, b) => b.score - a.score).slice(0, limit);
  }

  /** The search as a tool. Say in the description what the documents are about. */
  asTool(options: { description?: string; limit?: number } = {}): Tool<{ query: string }> {
    checkOptions(options, ["description", "limit"], "the tool of documents");
    const { description = "Search the documents. Name the source of what you use.", limit = 5 } = options;
    return tool({
      description,
      inputSchema: { type: "object", properties: { query: { type: "string", minLength: 1 } }, required: ["query"] },
      effect: "read",
      execute: async ({ query }, { signal }) => {
        const { skipped } = await this.sync();
        const matches = await this.#find({ query, limit, signal });
        // The answer may be in a skipped file even if other files match.
        const notes = skipped.length > 0 ? [notSearched(skipped)] : [];
        if (matches.length === 0) return ["Nothing matches. Try other words.", ...notes].join(" ");
        return [...matches.map(({ score: _, ...match }) => match), ...notes.map((text) => ({ source: "", text }))];
      },
    });
  }

  async close(): Promise<void> {
    await this.#syncing?.catch(() => {});
    await this.#part.close();
  }

  async #sync(): Promise<Synced> {
    const synced: Synced = { indexed: [], removed: [], skipped: [] };
    const sql = "SELECT source, stamp, hash, problem FROM documents WHERE space = ? ORDER BY source";
    const rows = await this.#part.read(() => all<IndexedFile & { source: string }>(sql, this.#space));
    const known = new Map(rows.map((row) => [JSON.parse(row.source) as string, row]));
    for (const path of this.#files()) {
      const source = this.#folder.nameOf(path);
      const { isNew, problem } = await this.#update(path, source, known.get(source));
      known.delete(source);
      if (problem) synced.skipped.push({ source, reason: JSON.parse(problem) });
      else if (isNew) synced.indexed.push(source);
    }
    for (const source of known.keys()) {
      await this.#part.write(() => this.#remove(source));
      synced.removed.push(source);
    }
    return synced;
  }

  /** Links are not followed, and hidden folders are left out. */
  #files(): string[] {
    const [folders, files] = [[this.#folder.root], [] as string[]];
    for (const folder of folders) {
      for (const { path, isFile, isFolder } of this.#folder.list(folder)) {
        if (/^(\.|node_modules$)/.test(basename(path))) continue;
        if (isFolder) folders.push(path);
        else if (isFile && isDocument(path)) files.push(path);
      }
      if (files.length + folders.length > MAX.files)
        throw new StepwellError(
          "too_large",
          `${this.#folder.root} has more than ${MAX.files} documents and folders. Choose a smaller one.`,
        );
    }
    return files;
  }

  async #update(
    path: string,
    source: string,
    known: IndexedFile | undefined,
  ): Promise<{ isNew: boolean; problem: string | null }> {
    const { size, mtimeMs, ctimeMs } = statSync(path, { throwIfNoEntry: false }) ?? { size: 0 };
    const stamp = `${READER_VERSION} ${size} ${mtimeMs} ${ctimeMs}`;
    if (known && (known.stamp === stamp || this.#seen.get(source) === stamp + known.hash))
      return { isNew: false, problem: known.problem };
    let [hash, sections, problem] = ["", [] as Section[], null as string | null];
    try {
      if (size > MAX.bytes) throw new Error(`It is larger than ${MAX.bytes / 2 ** 20} MB.`);
      hash = `${READER_VERSION} ${createHash("sha256").update(readFileSync(path)).digest("hex")}`;
      if (hash !== known?.hash || known.problem) sections = await extract(path);
    } catch (error) {
      problem = json(messageOf(error));
    }
    const isNew = hash !== known?.hash || problem !== known.problem;
    await this.#part.write(() => this.#save(source, { stamp, hash, problem }, isNew ? sections : undefined));
    this.#seen.set(source, stamp + hash);
    return { isNew, problem };
  }

  /** Without `sections`, the passages stay as they are. */
  *#save(source: string, { stamp, hash, problem }: IndexedFile, sections: Section[] | undefined): Work<void> {
    yield* this.#remove(source, sections ? undefined : ["documents"]);
    yield* all("INSERT INTO documents VALUES (?, ?, ?, ?, ?)", this.#space, json(source), stamp, hash, problem);
    for (const passage of sections?.flatMap(split) ?? []) {
      const text = searchTextOf({ source, ...passage });
      const sql = "INSERT INTO passages (space, source, text, body) VALUES (?, ?, ?, ?) RETURNING n";
      for (const { n } of yield* all<{ n: number }>(
        sql,
        this.#space,
        json(source),
        json(text),
        json({ source, ...passage }),
      ))
        yield* this.#index.add(n, this.#space, text);
    }
  }

  *#remove(source: string, tables = ["documents", "passages"]): Work<void> {
    for (const table of tables)
      yield* all(`DELETE FROM ${table} WHERE space = ? AND source = ?`, this.#space, json(source));
  }
}

const searchTextOf = ({ source, heading, text }: Omit<Match, "score">) =>
  [source, heading, text].filter(Boolean).join("\n");

/** Tells a model which files it cannot search. The reasons are left out, since they may hold this machine's paths. */
function notSearched(skipped: Synced["skipped"]): string {
  const names = skipped.slice(0, MAX.named).map(({ source }) => source);
  const more = skipped.length > MAX.named ? `, and ${skipped.length - MAX.named} more` : "";
  return `These files cannot be read, so they were not searched and may hold the answer: ${names.join(", ")}${more}.`;
}

type IndexedFile = { stamp: string; hash: string; problem: string | null };

/** A section's passages, each with the headings above it. A passage that continues a table gets that table's header. */
function split({ text, page }: Section): Pick<Match, "page" | "heading" | "text">[] {
  const headings: string[] = [];
  let isCode = false;
  return text
    .toWellFormed()
    .split(/^(?=#{1,6} )/m)
    .flatMap((part, at, parts) => {
      const [, level = "", title] = (!isCode && /^(#+) +(.{1,200})/.exec(part)) || [];
      if (title)
        headings.splice(0, 6, ...Array.from({ length: level.length - 1 }, (_, n) => headings[n] ?? ""), title.trim());
      if (part.split(/^```/m).length % 2 === 0) isCode = !isCode;
      const heading = headings.filter(Boolean).join(" > ") || undefined;
      // A heading is found through the passages below it. With none, it is a passage itself.
      const hasBelow = part.trim().includes("\n") || parts[at + 1]?.startsWith(`${level}#`);
      const tables = [...part.matchAll(TABLE)];
      // A row is kept whole, so its sentences are hidden from the splitter.
      const masked = part.replace(/^\|.*/gm, (row) => row.replace(/[.!?。！？]/g, "_"));
      return [...passagesOf(masked, MAX.passage)].flatMap(({ start, text: { length } }) => {
        const table = tables.findLast(({ index, 1: header = "" }) => index + header.length <= start);
        const isInside = table && start < table.index + table[0].length && part[start] === "|";
        const shown = (isInside ? table[1] : "") + part.slice(start, start + length).trim();
        const isOnlyTitle = start === 0 && title && shown.slice(level.length).trim() === title.trim();
        return shown && !(isOnlyTitle && hasBelow) ? { page, heading, text: shown } : [];
      });
    });
}
