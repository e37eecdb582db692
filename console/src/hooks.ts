import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";

const POLL_MS = 2000;
const changes = new EventTarget();

export interface Loading<T> {
  /** The last answer, which stays while a later request fails. */
  data?: T;
  error?: Error;
}

/** Loads while the tab is in view, one request at a time. `key` names what is loaded. */
export function usePolled<T>(
  key: string,
  load: (signal: AbortSignal) => Promise<T>,
  pauseMs: number | "once" = POLL_MS,
): Loading<T> {
  const [state, setState] = useState<Loading<T> & { key?: string }>({});
  useEffect(() => {
    let request = new AbortController();
    let timer: number | undefined;
    const halt = () => {
      request.abort();
      clearTimeout(timer);
    };
    async function poll() {
      halt();
      const { signal } = (request = new AbortController());
      const outcome = await load(signal).then(
        (data) => ({ data, error: undefined }),
        (error: Error) => ({ error }),
      );
      if (signal.aborted) return;
      setState((last) => ({ ...(last.key === key && last), ...outcome, key }));
      if (pauseMs !== "once" && !document.hidden) timer = setTimeout(poll, pauseMs);
    }
    poll();
    const listening = new AbortController();
    if (pauseMs !== "once") {
      changes.addEventListener("change", poll, listening);
      document.addEventListener("visibilitychange", poll, listening);
    }
    return () => {
      listening.abort();
      halt();
    };
  }, [key]);
  return state.key === key ? state : {};
}

/** After a command, so that its effect shows at once. */
export function refresh() {
  changes.dispatchEvent(new Event("change"));
}

/** Something that the user has asked for, which cannot be asked for twice at once. */
export function useAction() {
  const [state, setState] = useState<{ busy: boolean; error?: Error }>({ busy: false });
  const isRunning = useRef(false);
  async function run(action: () => Promise<unknown>) {
    if (isRunning.current) return;
    isRunning.current = true;
    setState({ busy: true });
    const error = await action().then(
      () => undefined,
      (error: Error) => error,
    );
    isRunning.current = false;
    setState({ busy: false, error });
  }
  return { ...state, run };
}

export function useListener<E extends Event>(
  target: EventTarget,
  type: string,
  handle: (event: E) => void,
) {
  const latest = useRef(handle);
  latest.current = handle;
  // Before the first paint, so that no early event is missed.
  useLayoutEffect(() => {
    const listen = (event: Event) => latest.current(event as E);
    target.addEventListener(type, listen);
    return () => target.removeEventListener(type, listen);
  }, [target, type]);
}

export function useTitle(title: string) {
  useEffect(() => {
    document.title = `${title} · Tailrace`;
  }, [title]);
}
