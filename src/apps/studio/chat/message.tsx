import type { TextItem } from "../../server/exchange.ts";
import { Markdown } from "../components/markdown.tsx";
import { displayText } from "../format.ts";

/** What the user or the agent has written. */
export function Message({ kind, text, files = [] }: TextItem) {
  if (kind === "reply") return <Markdown text={text} />;
  return (
    <p class="said plain">
      {displayText(text)}
      {files.map((name, index) => (
        <small key={index} class="file">
          Attached: {displayText(name)}
        </small>
      ))}
    </p>
  );
}
