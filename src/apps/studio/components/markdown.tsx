import { decodeHTMLStrict } from "entities";
import { Lexer, type MarkedToken, type Token } from "marked";
import { type ComponentChildren, h } from "preact";
import { displayText } from "../format.ts";

const LIMITS = { characters: 50_000, depth: 20 };

/** Markdown as elements. No HTML is ever parsed, and no image is loaded: its address could carry what the model has read. */
export function Markdown({ text }: { text: string }) {
  try {
    if (text.length <= LIMITS.characters)
      return <div class="prose">{drawAll(Lexer.lex(displayText(text), { gfm: true, breaks: true }), 0)}</div>;
  } catch {
    // The Markdown is nested too deeply to parse, so it is shown as plain text.
  }
  return <div class="plain">{displayText(text)}</div>;
}

const drawAll = (tokens: Token[] = [], depth = 0): ComponentChildren =>
  tokens.map((token) => (depth > LIMITS.depth ? token.raw : draw(token as MarkedToken, depth + 1)));

function draw(token: MarkedToken, depth: number): ComponentChildren {
  const children = "tokens" in token ? token.tokens : undefined;
  const inner = () => drawAll(children, depth);
  switch (token.type) {
    case "paragraph":
      return <p>{inner()}</p>;
    case "heading":
      return (
        <p>
          <strong>{inner()}</strong>
        </p>
      );
    case "strong":
    case "em":
    case "del":
    case "blockquote":
      return h(token.type, {}, inner());
    case "br":
    case "hr":
      return h(token.type, {});
    case "codespan":
      return <code>{token.text}</code>;
    case "code":
      return <pre>{token.text}</pre>;
    case "list":
      return h(
        token.ordered ? "ol" : "ul",
        { start: token.start || undefined },
        token.items.map((item) => h("li", {}, drawAll(item.tokens, depth))),
      );
    case "table": {
      const row = (cells: typeof token.header, tag: string) =>
        h(
          "tr",
          {},
          cells.map((cell) => h(tag, {}, drawAll(cell.tokens, depth))),
        );
      return (
        // biome-ignore lint/a11y/noNoninteractiveTabindex: what scrolls has to be within reach of the keyboard
        <div class="table" tabIndex={0}>
          <table>
            <thead>{row(token.header, "th")}</thead>
            <tbody>{token.rows.map((cells) => row(cells, "td"))}</tbody>
          </table>
        </div>
      );
    }
    case "link":
      return /^(https?|mailto):/i.test(token.href) ? (
        <a href={decodeHTMLStrict(token.href)} title={token.href} target="_blank" rel="noopener noreferrer">
          {inner()}
        </a>
      ) : (
        token.raw
      );
    case "image":
      return <span class="soft">[image: {token.text || "not shown"}]</span>;
    case "text":
      return children ? inner() : displayText(decodeHTMLStrict(token.text));
    case "escape":
      return token.text;
    case "checkbox":
      return token.checked ? "☑ " : "☐ ";
    case "html":
      return <span class="plain">{token.raw}</span>;
    case "space":
      return null;
    default:
      return token.raw;
  }
}
