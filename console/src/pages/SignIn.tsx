import { ApiError, openSession } from "../api";
import { useAction, useTitle } from "../hooks";
import { Problem } from "../ui/notices";

export function SignIn({ refusal }: { refusal?: Error }) {
  useTitle("Sign in");
  const action = useAction();
  const error = action.error ?? refusal;
  const reason = action.error
    ? "That is not this server's token."
    : "That link is used or expired.";

  function submit(event: SubmitEvent) {
    event.preventDefault();
    const token = new FormData(event.target as HTMLFormElement).get("token") as string;
    action.run(() => openSession(token.trim()));
  }

  return (
    <main class="sign-in">
      <form class="card" onSubmit={submit}>
        <h1 class="brand">
          <img src="static/icon.svg" alt="" /> Sign in to Tailrace
        </h1>
        <p>
          Run <code>tailrace console</code> for a link that signs you in, or paste the server's
          token.
        </p>
        <label class="field">
          Token
          <input
            name="token"
            type="password"
            autocomplete="off"
            pattern="[ -~]+"
            required
            autofocus
          />
          <small>
            It is in <code>TAILRACE_TOKEN</code> or <code>~/.config/tailrace/token</code>. The
            browser does not keep it.
          </small>
        </label>
        {error && (
          <Problem>
            {error instanceof ApiError && error.status === 401 ? reason : error.message}
          </Problem>
        )}
        <button class="primary" aria-busy={action.busy}>
          Sign in
        </button>
      </form>
    </main>
  );
}
