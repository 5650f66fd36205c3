// Markdown as lines for a terminal. Only a chat at a terminal imports this file, since its packages take time to load.

import { styleText } from "node:util";
import { wrapAnsi } from "fast-wrap-ansi";
import { type MarkedToken, marked, type Token, type Tokens } from "marked";
import stringWidth from "string-width";
import { sanitize, widthOf } from "./terminal.ts";

type Style = "bold" | "dim" | "italic" | "underline" | "strikethrough" | "cyan";

/** Narrower text, as in deeply nested quotes, is left to the terminal to wrap. */
const MIN_WIDTH = 10;
/** A structured answer is JSON, in which `*` and `_` mean nothing. */
const JSON_START = /^\s*(\{\s*"|\[\s*[{"])/;

/** Renders Markdown for one stream. */
class Renderer {
  readonly #stream: NodeJS.WriteStream;

  constructor(stream: NodeJS.WriteStream) {
    this.#stream = stream;
  }

  /** With `isTight`, as in the item of a compact list, no empty line separates the blocks. */
  blocks(tokens: Token[], width: number, isTight = false): string[] {
    const blocks = tokens.map((token) => this.#block(token as MarkedToken, width)).filter(({ length }) => length > 0);
    return blocks.flatMap((lines, index) => (index === 0 || isTight ? lines : ["", ...lines]));
  }

  #block(token: MarkedToken, width: number): string[] {
    const wrap = (text: string) => wrapAnsi(text, Math.max(MIN_WIDTH, width), { hard: true }).split("\n");
    switch (token.type) {
      case "space":
      case "checkbox":
        return [];
      case "heading": {
        const title = this.#paint("bold", this.#inline(token.tokens));
        return wrap(token.depth === 1 ? this.#paint("underline", title) : title);
      }
      case "paragraph":
      case "text":
        return wrap(token.tokens ? this.#inline(token.tokens) : token.text);
      // Code is not wrapped, so that it can be copied.
      case "code":
        return token.text.split("\n").map((line) => line && `  ${this.#paint("cyan", line)}`);
      case "blockquote":
        return this.blocks(token.tokens, width - 2).map((line) => `${this.#paint("dim", "│")} ${line}`);
      case "list":
        return this.#list(token, width);
      case "table":
        return this.#table(token, width);
      case "hr":
        return [this.#paint("dim", "─".repeat(Math.max(MIN_WIDTH, Math.min(width, 40))))];
      default:
        return token.raw.trimEnd().split("\n");
    }
  }

  #list({ items, ordered, start, loose }: Tokens.List, width: number): string[] {
    return items.flatMap(({ tokens, task, checked }, index) => {
      const marker = `${ordered ? `${Number(start) + index}.` : "•"} ${task ? (checked ? "[x] " : "[ ] ") : ""}`;
      const [first = "", ...rest] = this.blocks(tokens, width - marker.length, !loose);
      const lines = [marker + first, ...rest.map((line) => line && " ".repeat(marker.length) + line)];
      return loose && index > 0 ? ["", ...lines] : lines;
    });
  }

  #table({ header, rows, align }: Tokens.Table, width: number): string[] {
    const titles = header.map(({ tokens }) => this.#paint("bold", this.#inline(tokens)));
    const cells = rows.map((row) => row.map(({ tokens }) => this.#inline(tokens)));
    const widths = titles.map((_, column) =>
      Math.max(...[titles, ...cells].map((row) => stringWidth(row[column] ?? ""))),
    );
    const pad = (cell: string, column: number) => {
      const space = " ".repeat((widths[column] ?? 0) - stringWidth(cell));
      return align[column] === "right" ? space + cell : cell + space;
    };
    const rule = widths.map((each) => "─".repeat(each)).join("  ");
    const line = (row: string[]) => row.map(pad).join("  ").trimEnd();
    if (rule.length <= width) return [line(titles), this.#paint("dim", rule), ...cells.map(line)];
    // A table that is too wide becomes one record for each row.
    const field = (cell: string, column: number) =>
      wrapAnsi(`${titles[column]}: ${cell}`, Math.max(MIN_WIDTH, width), { hard: true }).split("\n");
    return cells.flatMap((row, index) => [...(index > 0 ? [""] : []), ...row.flatMap(field)]);
  }

  #inline(tokens: Token[]): string {
    return tokens.map((token) => this.#span(token as MarkedToken)).join("");
  }

  #span(token: MarkedToken): string {
    switch (token.type) {
      case "strong":
        return this.#paint("bold", this.#inline(token.tokens));
      case "em":
        return this.#paint("italic", this.#inline(token.tokens));
      case "del":
        return this.#marked("strikethrough", this.#inline(token.tokens), "~~");
      case "codespan":
        return this.#marked("cyan", token.text, "`");
      // The address is always shown, so that a link cannot hide where it leads.
      case "link":
      case "image": {
        const address = this.#paint("underline", sanitize(token.href));
        return token.text && token.text !== token.href ? `${this.#inline(token.tokens)} (${address})` : address;
      }
      case "br":
        return "\n";
      case "checkbox":
        return "";
      // The lexer decodes entities, which may stand for control characters.
      case "text":
      case "escape":
        return sanitize(token.text);
      default:
        return token.raw;
    }
  }

  #paint(style: Style, text: string): string {
    return styleText(style, text, { stream: this.#stream });
  }

  /** Without colours, the marks stay, since they change what the text means. */
  #marked(style: Style, text: string, mark: string): string {
    const painted = this.#paint(style, text);
    return painted === text ? mark + text + mark : painted;
  }
}

/** A model's Markdown as lines that fit a stream's width, with its control characters escaped. */
export function renderMarkdown(source: string, stream: NodeJS.WriteStream): string[] {
  const text = sanitize(source);
  if (JSON_START.test(text)) return text.split("\n");
  return new Renderer(stream).blocks(marked.lexer(text), widthOf(stream) - 1);
}

/** Renders Markdown that arrives in pieces. A block is final once the next one has begun. */
export class MarkdownStream {
  readonly #stream: NodeJS.WriteStream;
  #pending = "";
  #hasLines = false;

  constructor(stream: NodeJS.WriteStream) {
    this.#stream = stream;
  }

  /** Takes a piece, and returns the lines that can no longer change. */
  push(piece: string): string[] {
    this.#pending = (this.#pending + piece).replaceAll("\r\n", "\n");
    if (!piece.includes("\n") || JSON_START.test(this.#pending)) return [];
    const tokens = marked.lexer(this.#pending.slice(0, this.#pending.lastIndexOf("\n") + 1));
    const last = tokens.findLastIndex(({ type }) => type !== "space");
    const final = tokens
      .slice(0, Math.max(0, last))
      .map(({ raw }) => raw)
      .join("");
    if (!this.#pending.startsWith(final)) return [];
    this.#pending = this.#pending.slice(final.length);
    const lines = this.#render(final);
    this.#hasLines ||= lines.length > 0;
    return lines;
  }

  /** The lines after those, as they look so far. */
  rest(): string[] {
    return this.#render(this.#pending);
  }

  #render(source: string): string[] {
    const lines = renderMarkdown(source, this.#stream);
    return this.#hasLines && lines.length > 0 ? ["", ...lines] : lines;
  }
}
