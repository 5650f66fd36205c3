import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { newKey } from "../api.ts";
import { Failure } from "../components/states.tsx";
import { useAction } from "../data.ts";
import { displayText } from "../format.ts";

/** What is sent. Sending the same again after an error has the same `key`, so it starts no second run. */
export interface Draft {
  text: string;
  files: File[];
  key: string;
}

interface Props {
  label: string;
  /** The tab keeps what has been typed for this thread until it is sent. */
  threadId: string;
  takesFiles?: boolean;
  /** An agent that takes no text can be started with none. */
  mayBeEmpty?: boolean;
  send(draft: Draft): Promise<unknown>;
}

/** The box in which a message is written. It is emptied at once, so the next one can be typed while this one is sent. */
export function Composer({ label, threadId, takesFiles, mayBeEmpty, send }: Props) {
  const { isBusy, error, act } = useAction({ awaitsRefresh: false });
  const [files, setFiles] = useState<File[]>([]);
  const box = useRef<HTMLTextAreaElement>(null);
  const failed = useRef<Draft | undefined>(undefined);

  const draftKey = `stepwell-draft ${label} ${threadId}`;
  function write(text: string): void {
    if (box.current && box.current.value !== text) box.current.value = text;
    if (text) sessionStorage.setItem(draftKey, text);
    else sessionStorage.removeItem(draftKey);
  }

  useLayoutEffect(() => write(sessionStorage.getItem(draftKey) ?? ""), []);
  useEffect(() => void (document.activeElement === document.body && box.current?.focus()), []);

  async function submit(input: HTMLTextAreaElement): Promise<void> {
    const text = input.value;
    if (isBusy || (!text.trim() && files.length === 0 && !mayBeEmpty)) return;
    const last = failed.current;
    const isRetry =
      last?.text === text && last.files.length === files.length && last.files.every((file) => files.includes(file));
    const draft = { text, files, key: isRetry ? last.key : newKey() };
    write("");
    setFiles([]);
    failed.current = (await act(() => send(draft))) ? undefined : draft;
    if (!failed.current) return;
    write([text, input.value].filter(Boolean).join("\n"));
    setFiles((added) => [...draft.files, ...added]);
  }

  return (
    <form
      class="stack compact"
      onSubmit={(event) => {
        event.preventDefault();
        if (box.current) void submit(box.current);
      }}
    >
      <Failure error={error} />
      {files.length > 0 && (
        <div class="buttons">
          {files.map((file, index) => (
            <button key={index} type="button" class="chip" onClick={() => setFiles(files.toSpliced(index, 1))}>
              Remove {displayText(file.name)}
            </button>
          ))}
        </div>
      )}
      <div class="composer">
        <textarea
          ref={box}
          aria-label={label}
          placeholder={label}
          rows={2}
          onInput={({ currentTarget }) => write(currentTarget.value)}
          onKeyDown={(event) => {
            if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
            event.preventDefault();
            event.currentTarget.form?.requestSubmit();
          }}
        />
        <div class="stack compact">
          <button type="submit" class="primary" disabled={isBusy}>
            Send
          </button>
          {takesFiles && (
            <label class="button attach">
              Attach
              <input
                type="file"
                multiple
                class="unseen"
                onChange={({ currentTarget }) => {
                  setFiles([...files, ...(currentTarget.files ?? [])]);
                  currentTarget.value = "";
                }}
              />
            </label>
          )}
        </div>
      </div>
    </form>
  );
}
