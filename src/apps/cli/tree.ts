import type { JournalEvent } from "../../core/journal/events.ts";
import { type LiveEvent, project } from "../../core/thread/events.ts";
import { isAction } from "../../core/thread/records.ts";
import { describeDecision, type Span } from "../../core/thread/spans.ts";
import { inputText, type RunView } from "../../core/thread/view.ts";
import { describeTime } from "../../util/format.ts";
import { asText } from "../../util/json.ts";
import { labelOf } from "./run-labels.ts";
import {
  describeCompaction,
  describeContext,
  describeUsage,
  oneLine,
  paint,
  type Style,
  sanitize,
  widthOf,
} from "./terminal.ts";

interface Node {
  text: string;
  style?: Style;
  /** Printed after the text, and never cut. */
  facts: string[];
  children: Node[];
  /** The step that it stands for. */
  span?: Span;
}

const { stdout } = process;

/** A run's journal as the lines of a tree, with its answer in full below. */
export function drawTree({ events, run, spans }: RunView): string[] {
  const tree = new Tree(spans);
  for (const event of events) tree.apply(event);
  const answer = run.status === "done" && run.text ? ["", sanitize(run.text)] : [];
  return [...draw(tree.root.children, ""), ...answer];
}

function draw(nodes: Node[], margin: string): string[] {
  return nodes.flatMap(({ text, style, facts, children, span }, index) => {
    const isLast = index === nodes.length - 1;
    const after = [...facts, ...(span ? factsOf(span) : [])].map((fact) => ` · ${oneLine(fact, 100)}`).join("");
    const shown = oneLine(text, Math.max(30, widthOf(stdout) - margin.length - after.length - 4));
    const line =
      paint("dim", `${margin}${isLast ? "└─" : "├─"} `, stdout) +
      (style ? paint(style, shown, stdout) : shown) +
      paint("dim", after, stdout);
    return [line, ...draw(children, margin + (isLast ? "   " : "│  "))];
  });
}

class Tree {
  readonly root: Node = { text: "", facts: [], children: [] };
  /** By path, and by the id of a call or a request. */
  readonly #nodes = new Map<string, Node>();

  readonly #spans: Map<string, Span>;

  constructor(spans: readonly Span[]) {
    this.#spans = new Map(spans.map((span) => [span.path, span]));
  }

  apply(event: JournalEvent): void {
    if (event.type === "run-created" && event.input !== undefined && !labelOf(event))
      this.#add(this.root, `input: ${inputText(event.input, event.kind)}`);
    else if (event.type === "steered") this.#add(this.root, `input: ${inputText(event.input)}`);
    else if (event.type === "withdrawn") this.#nodes.get(event.requestId)?.facts.push("withdrawn");
    else if (event.type === "backgrounded")
      this.#add(this.root, `left the thread, with ${event.calls.map(({ tool }) => tool).join(", ")} pending`, "dim");
    for (const live of project(event)) this.#show(live, event.at);
  }

  #show(event: LiveEvent, at: number): void {
    const parent = this.#nodes.get(event.scope ?? "") ?? this.root;
    const own = this.#nodes.get(("toolCallId" in event && event.toolCallId) || event.path);
    const begin = (node: Node) =>
      this.#nodes.set(event.path, Object.assign(node, { span: this.#spans.get(event.path) }));
    switch (event.type) {
      case "start-step": {
        const turn = own ?? this.#add(parent, `turn ${event.turn}`, "bold");
        begin(turn);
        turn.children = [{ text: describeContext(event.context), style: "dim", facts: [], children: [] }];
        break;
      }
      case "progress":
        begin(own ?? this.#add(parent, "compaction: no summary", "yellow"));
        break;
      case "compaction": {
        const node = own ?? this.#add(parent, "", "yellow");
        node.text = `≡ ${describeCompaction(event)}`;
        node.facts.push(event.path);
        if (event.how === "summary") this.#add(node, event.summary?.replace(/^.*\n/, "") ?? "", "dim");
        break;
      }
      case "usage":
        own?.facts.push(event.model, describeUsage(event.usage));
        break;
      case "finish-step":
        if (event.route) own?.facts.push(event.route.reason);
        if (event.text.trim()) own?.children.splice(1, 0, { text: event.text, facts: [], children: [] });
        if (event.reasoning.trim())
          own?.children.splice(1, 0, { text: `∴ ${event.reasoning}`, style: "dim", facts: [], children: [] });
        break;
      case "tool-call":
        this.#nodes.set(
          event.toolCallId,
          this.#add(this.#nodes.get(event.path) ?? parent, `${event.toolName} ${asText(event.input)}`, "cyan"),
        );
        break;
      case "tool-start":
        if (own) begin(own);
        if (event.risk) own?.facts.push(`${event.risk} risk`);
        break;
      case "tool-background":
        own?.facts.push("in the background");
        break;
      case "work-start":
        begin(
          own ??
            this.#add(
              parent,
              `${event.kind} ${event.path.slice(event.scope ? event.scope.length + 1 : 0)}${event.name ? ` (${event.name})` : ""}`,
              "cyan",
            ),
        );
        break;
      case "tool-result":
      case "tool-error":
      case "work-end": {
        const node = own ?? this.#add(parent, event.path, "cyan");
        // A call that was refused has never started. A provider's own call has the path of its turn.
        if (!("providerExecuted" in event)) begin(node);
        if (event.type === "tool-result")
          this.#add(node, `← ${event.repeat ? "(done before) " : ""}${asText(event.output ?? undefined)}`, "dim");
        else if (event.error) this.#add(node, `✗ ${event.error.message}`, "red");
        else if (event.type === "work-end" && event.kind === "signal")
          this.#add(node, `← ${event.value === undefined ? "(timed out)" : asText(event.value)}`, "dim");
        else if (event.type === "work-end" && isAction(event)) this.#add(node, `← ${asText(event.value)}`, "dim");
        break;
      }
      case "request": {
        const { id, question, toolCallId, path } = event.request;
        const about = this.#nodes.get(toolCallId ?? path.replace(/\/doubt\/[^/]+$/, ""));
        this.#nodes.set(id, this.#add(about ?? parent, `? ${question}`, "yellow"));
        break;
      }
      case "decision":
        this.#nodes.get(event.requestId)?.facts.push(describeDecision(event.decision), new Date(at).toISOString());
        break;
      case "notice":
      case "warning":
        this.#add(parent, `! ${event.type === "notice" ? event.text : event.message}`, "yellow");
        break;
    }
  }

  #add(parent: Node, text: string, style?: Style): Node {
    const node = { text, style, facts: [], children: [] };
    parent.children.push(node);
    return node;
  }
}

/** A failure needs no word here, since its error has a line of its own. */
function factsOf({ status, attempts, duration, isCopied, isStubbed }: Span): string[] {
  const facts = [
    attempts && "tried again",
    isCopied && "copied",
    isStubbed && "not run",
    status !== "done" && status !== "failed" && status,
    duration !== undefined && describeTime(duration),
  ];
  return facts.filter((fact) => typeof fact === "string");
}
