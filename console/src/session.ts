// The tab's credential. It is never the token, and it goes when the last tab closes.

const KEY = "session";
const tabs = new BroadcastChannel("tailrace");
type Message = { kind: "ask" | "signed-out" } | { kind: "signed-in"; session: string };

export const sessionChanges = new EventTarget();

export function currentSession(): string | null {
  return sessionStorage.getItem(KEY);
}

export function signIn(session: string) {
  keep(session);
  tell({ kind: "signed-in", session });
}

export function signOut() {
  forget();
  tell({ kind: "signed-out" });
}

/** Drafts stay, for when the user has signed in again. */
export function expireSession() {
  sessionStorage.removeItem(KEY);
  sessionChanges.dispatchEvent(new Event("change"));
}

export function askOtherTabs() {
  tell({ kind: "ask" });
}

tabs.onmessage = ({ data }: MessageEvent<Message>) => {
  const session = currentSession();
  if (data.kind === "ask" && session) tell({ kind: "signed-in", session });
  if (data.kind === "signed-in" && !session) keep(data.session);
  if (data.kind === "signed-out") forget();
};

function tell(message: Message) {
  tabs.postMessage(message);
}

function keep(session: string) {
  sessionStorage.setItem(KEY, session);
  sessionChanges.dispatchEvent(new Event("change"));
}

function forget() {
  sessionStorage.clear();
  expireSession();
}
