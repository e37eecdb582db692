// Requests that make a version, each of which names the version that its author saw.
import { type Api, ApiError, call, get, type Pipeline, pipelinePath } from "../api";

/** An update, a rollback or a rebuild of a pipeline. */
export interface Change {
  name: string;
  /** The version that the user saw. */
  basedOn: number;
  command: "update" | "rollback" | "rebuild";
  body?: object;
}

/** The refusal of a change, because another version was made first. */
export class StaleVersion extends Error {
  constructor({ name, basedOn }: Change, latest: number) {
    super(
      `${name} has gone from version ${basedOn} to version ${latest} meanwhile, so nothing was ` +
        "changed. See what is new under Versions, and try again.",
    );
  }
}

type Options = Partial<Omit<Api["RollbackRequest"], "version" | "expected_version">>;

/** Sends a change or its dry run, and throws StaleVersion if its version is not the latest. */
export async function sendChange(change: Change, options: Options, signal?: AbortSignal) {
  const path = pipelinePath(change.name);
  const body = { ...change.body, ...options, expected_version: change.basedOn };
  const [method, to] =
    change.command === "update" ? ["PATCH", path] : ["POST", `${path}/${change.command}`];
  try {
    const status = await call<Api["Updated"]>(method, to, { body, signal });
    return { ...status, effect: status.effect! };
  } catch (error) {
    // A 409 has other causes too.
    if (error instanceof ApiError && error.status === 409) {
      const latest = await get<Pipeline>(path, signal).catch(() => null);
      if (latest && latest.version !== change.basedOn)
        throw new StaleVersion(change, latest.version);
    }
    throw error;
  }
}
