// Requests to the REST API. Its types come from the server's OpenAPI document.
import type { components } from "./openapi";
import { currentSession, expireSession, signIn } from "./session";

export type Api = components["schemas"];
export type Pipeline = Api["FullStatus"];

const READ_TIMEOUT_MS = 15_000;
const COMMAND_TIMEOUT_MS = 120_000;

export class ApiError extends Error {
  constructor(
    readonly status: number,
    readonly problem: Api["Problem"],
  ) {
    super(problem.message);
  }
}

interface Options {
  body?: object;
  signal?: AbortSignal;
  credential?: string;
  accept?: string;
}

export async function send(method: string, path: string, options: Options = {}) {
  const { body, accept = "*/*", credential = currentSession() } = options;
  const timeout = AbortSignal.timeout(method === "GET" ? READ_TIMEOUT_MS : COMMAND_TIMEOUT_MS);
  const response = await fetch(`api/v1${path}`, {
    method,
    headers: {
      Accept: accept,
      Authorization: `Bearer ${credential}`,
      "Content-Type": "application/json",
    },
    body: body && JSON.stringify(body),
    signal: options.signal ? AbortSignal.any([options.signal, timeout]) : timeout,
  }).catch(() => {
    const doubt = method === "GET" ? "" : " It may or may not have had the request.";
    throw new Error(`The server is not answering.${doubt}`);
  });
  if (response.ok) return response;
  if (response.status === 401 && credential === currentSession()) expireSession();
  // A proxy may answer with a page of its own.
  const answer = await response.json().catch(() => null);
  const fallback = { code: "internal", message: `The server answered ${response.status}.` };
  throw new ApiError(response.status, answer?.error ?? fallback);
}

export async function call<T>(method: string, path: string, options?: Options): Promise<T> {
  const text = await (await send(method, path, options)).text();
  return text ? JSON.parse(text) : (undefined as T);
}

export function get<T>(path: string, signal?: AbortSignal) {
  return call<T>("GET", path, { signal });
}

/** All the pages of a list. */
export async function getAll<T>(path: string, signal: AbortSignal): Promise<T[]> {
  const items: T[] = [];
  for (let after = ""; ;) {
    const page = await get<{ items: T[]; next: string | null }>(
      `${path}?limit=1000${after}`,
      signal,
    );
    items.push(...page.items);
    if (page.next === null) return items;
    after = `&after=${encodeURIComponent(page.next)}`;
  }
}

/** The whole lines of a body, as they arrive. */
export async function* linesOf(response: Response): AsyncGenerator<string[]> {
  const reader = response.body!.pipeThrough(new TextDecoderStream()).getReader();
  try {
    for (let rest = ""; ;) {
      const { done, value } = await reader.read();
      if (done) return;
      const lines = (rest + value).split("\n");
      rest = lines.pop()!;
      yield lines.filter(Boolean);
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}

/** Trades the token, or a link's code, for a session. */
export async function openSession(credential: string) {
  signIn((await call<{ session: string }>("POST", "/console/sessions", { credential })).session);
}

export function pipelinePath(name: string) {
  return `/pipelines/${encodeURIComponent(name)}`;
}

export function workflowPath(name: string) {
  return `/workflows/${encodeURIComponent(name)}`;
}
