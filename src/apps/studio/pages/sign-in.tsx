import { useState } from "preact/hooks";
import { isToken, signIn, token } from "../api.ts";
import { Logo } from "../components/logo.tsx";

/** Asks for a token. `hasEnded` says that the server knew the caller earlier. */
export function SignInPage({ hasEnded }: { hasEnded: boolean }) {
  const [invalid, setInvalid] = useState<string>();
  const problem = invalid
    ? `A token cannot contain ${invalid}. An editor may have changed it. Please copy it again.`
    : hasEnded
      ? "Your session has ended. Sign in to continue where you were."
      : token && "That token was not accepted.";
  return (
    <form
      class="card stack"
      onSubmit={(event) => {
        event.preventDefault();
        const typed = String(new FormData(event.currentTarget).get("token")).trim();
        const char = [...typed].find((each) => !isToken(each));
        if (char === undefined) return signIn(typed);
        setInvalid(`${char} (U+${char.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")})`);
      }}
    >
      <h1 class="brand">
        <Logo /> Stepwell
      </h1>
      <label>
        Access token
        <input name="token" type="password" autoComplete="current-password" required />
      </label>
      {problem && (
        <p role="alert" class="bad">
          {problem}
        </p>
      )}
      <button type="submit" class="primary">
        Sign in
      </button>
      <p class="soft">If you sign in through your own application, do that in another tab and come back.</p>
    </form>
  );
}
