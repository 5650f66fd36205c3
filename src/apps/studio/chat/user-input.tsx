import { useState } from "preact/hooks";
import { answerTo } from "../../../core/runtime/typed-answer.ts";
import type { Request } from "../../../index.ts";
import { parseLossless } from "../../../util/long-numbers.ts";
import type { AgentInfo } from "../../server/routes/inspect.ts";
import { api, type Me, newKey } from "../api.ts";
import { Controls, fieldsOf, schemaOf, valuesOf } from "../components/form.tsx";
import { Failure } from "../components/states.tsx";
import { useAction } from "../data.ts";
import { number } from "../format.ts";
import { Composer, type Draft } from "./composer.tsx";

interface Props {
  agent: AgentInfo;
  threadId: string;
  me: Me;
  /** The questions that the page shows as open. */
  questions(): Request[];
  onSent(): void;
}

const partOf = (file: File) =>
  new Promise<object>((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () =>
      resolve({ type: "file", data: reader.result, mediaType: file.type || undefined, filename: file.name });
    reader.onerror = () => reject(new Error(`${file.name} cannot be read.`));
    reader.readAsDataURL(file);
  });

/** Where a thread's own user writes: a message, the answer to the one open question, or an agent's form. */
export function UserInput({ agent, threadId, me, questions, onSent }: Props) {
  async function start(input: unknown, key: string): Promise<void> {
    await api.run(agent.name, input, { threadId, key, ifBusy: "background" });
    onSent();
  }

  async function send({ text, files, key }: Draft): Promise<unknown> {
    const [question, ...others] = files.length > 0 ? [] : questions();
    if (others.length > 0) throw new Error(`${others.length + 1} questions are open. Answer each in its own card.`);
    if (question) return api.decide(question.id, { answer: answerTo(question, text) });
    // Base64 takes four bytes for three.
    const room = 0.75 * (me.maxBodyBytes - 2000 - new Blob([text]).size);
    if (files.length > 0 && files.reduce((sum, { size }) => sum + size, 0) > room)
      throw new Error(
        `The files of a message may total at most ${number(Math.max(0, room) / 1024)} KB on this server.`,
      );
    if (files.length > 0)
      return start([...(await Promise.all(files.map(partOf))), ...(text.trim() ? [{ type: "text", text }] : [])], key);
    return start(!agent.takesText && /^\s*[[{]/.test(text) ? parseLossless(text) : text, key);
  }

  return schemaOf(agent.inputSchema).type === "object" ? (
    <InputForm schema={agent.inputSchema} start={start} />
  ) : (
    <Composer
      label="Message"
      threadId={threadId}
      takesFiles={agent.takesText}
      mayBeEmpty={!agent.takesText}
      send={send}
    />
  );
}

function InputForm({ schema, start }: { schema: unknown; start(input: unknown, key: string): Promise<void> }) {
  const { isBusy, error, act } = useAction();
  const [key, setKey] = useState(newKey);
  const [sent, setSent] = useState(0);
  const fields = fieldsOf(schema, undefined);
  return (
    <form
      class="stack card"
      onInput={() => setKey(newKey())}
      onSubmit={async (event) => {
        event.preventDefault();
        const form = event.currentTarget;
        if (!(await act(() => start(valuesOf(form, fields), key)))) return;
        setKey(newKey());
        setSent(sent + 1);
      }}
    >
      <fieldset key={sent} class="bare" disabled={isBusy}>
        <Controls fields={fields} />
      </fieldset>
      <Failure error={error} />
      <button type="submit" class="primary" disabled={isBusy}>
        Send
      </button>
    </form>
  );
}
