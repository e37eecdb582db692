import { ApiError, openSession } from "../api";
import { useAction, useTitle } from "../hooks";
import { Problem } from "../ui/notices";

export function SignIn({ refusal }: { refusal?: Error }) {
  useTitle("Sign in");
  const action = useAction();
  const error = action.error ?? refusal;
  const reason = action.error
    ? "That is not this server's token."
    : "That link is used or expired, or is for another server.";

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
        <div class="field">
          <label for="token">Token</label>
          <input
            id="token"
            name="token"
            type="password"
            autocomplete="off"
            pattern="[ -~]+"
            aria-describedby="token-place"
            required
            autofocus
          />
          <small id="token-place">
            It is in <code>TAILRACE_TOKEN</code> or <code>~/.config/tailrace/token</code>. The
            browser does not keep it.
          </small>
        </div>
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
