// What the user has written, as text, and the requests that it makes.
import { useState } from "preact/hooks";
import type { Api, Pipeline } from "../api";
import type { Definition } from "./Difference";

export const SETTINGS = {
  parallelism: { label: "Parallelism", hint: "default", isNumber: true },
  checkpoint_interval: { label: "Checkpoint interval", hint: "10s" },
  schedule: { label: "Schedule", hint: "cron or every:5m" },
  timezone: { label: "Time zone", hint: "UTC" },
  autoscale: { label: "Autoscale", hint: "such as 1:8" },
  memory: { label: "Memory", hint: "such as 2GB" },
  max_restarts: { label: "Max restarts", hint: "default", isNumber: true },
  replicas: { label: "Replicas", hint: "for http sources", isNumber: true },
} satisfies Partial<Record<keyof Api["Update"], object>>;

export type Setting = keyof typeof SETTINGS;

type Settings = Partial<Record<Setting, string>>;

export interface Draft {
  name: string;
  query: string;
  /** A line for each: name=value. */
  variables: string;
  /** Those that a line cannot hold, which stay as they are. */
  longVariables?: Record<string, string>;
  /** The files that the script includes, which stay as they are. */
  includes?: Record<string, string>;
  baseFolder: string;
  udfs: Api["UdfFile"][];
  settings: Settings;
  /** The version that it edits. A new pipeline has none. */
  base?: Base;
  /** Whether a backfill to it was begun. It is kept, in case that fails or is cancelled. */
  isBackfilled?: boolean;
}

/** A version of a pipeline, as the editor shows it before any change. */
export interface Base {
  version: number;
  original: Draft;
}

const NO_LONGER: Settings = {
  schedule: "none",
  autoscale: "off",
  timezone: "UTC",
  memory: "0",
};

/** It outlasts a reload or a look at another page, but not the tab. */
export function useDraft(key: string, initial: Draft) {
  const [draft, setDraft] = useState<Draft>(() => {
    const kept: Draft | null = JSON.parse(sessionStorage.getItem(key) ?? "null");
    const hasSwitched =
      kept?.isBackfilled &&
      kept.query === initial.query &&
      kept.base?.version !== initial.base?.version;
    if (hasSwitched) sessionStorage.removeItem(key);
    return kept && !hasSwitched ? kept : initial;
  });
  function change(part: Partial<Draft>) {
    setDraft((last) => {
      const next = { ...last, ...part };
      sessionStorage.setItem(key, JSON.stringify(next));
      return next;
    });
  }
  return { draft, change, discard: () => sessionStorage.removeItem(key) };
}

export type Drafting = ReturnType<typeof useDraft>;

export function draftOf(pipeline: Pipeline, script: Api["Script"]): Draft {
  const { long = [], short = [] } = Object.groupBy(Object.entries(script.variables), ([, value]) =>
    /[\r\n]/.test(value) ? "long" : "short",
  );
  return {
    name: pipeline.name,
    query: script.query,
    variables: short.map(([name, value]) => `${name}=${value}`).join("\n"),
    longVariables: Object.fromEntries(long),
    includes: script.includes,
    baseFolder: script.base_folder ?? "",
    udfs: script.udfs,
    settings: {
      parallelism: `${pipeline.parallelism}`,
      checkpoint_interval: `${pipeline.checkpoint_interval}s`,
      schedule: pipeline.schedule ?? "",
      timezone: pipeline.timezone ?? "",
      autoscale: pipeline.autoscale ?? "",
      memory: `${pipeline.memory || ""}`,
      max_restarts: `${pipeline.max_restarts}`,
      replicas: `${pipeline.replicas?.filter((each) => !each.leaving).length ?? ""}`,
    },
  };
}

export function scriptOf(draft: Draft) {
  const lines = draft.variables.split("\n").filter((line) => line.trim());
  const variables = lines.map((line): [string, string] => {
    const at = line.indexOf("=");
    if (at < 1) throw new Error(`Write each variable as name=value, not as: ${line}`);
    return [line.slice(0, at).trim(), line.slice(at + 1)];
  });
  return {
    query: draft.query,
    variables: { ...draft.longVariables, ...Object.fromEntries(variables) },
    includes: draft.includes ?? {},
    udfs: draft.udfs,
    base_folder: draft.baseFolder.trim() || null,
  };
}

/** Only what the user changed, so that an update does not undo a rescale made meanwhile. */
export function changedSettings({ settings, base }: Draft) {
  const firstSettings = base?.original.settings ?? {};
  const changes: Partial<Record<Setting, string | number>> = {};
  for (const name of Object.keys(SETTINGS) as Setting[]) {
    const text = settings[name]?.trim() ?? "";
    const value = text || NO_LONGER[name];
    if (value && text !== (firstSettings[name] ?? "")) {
      changes[name] = /^\d+(\.\d+)?$/.test(value) ? Number(value) : value;
    }
  }
  return changes;
}

/** Likewise for the script, which the server compiles again if any of it is sent. */
export function changedScript(draft: Draft, before: Draft): Partial<ReturnType<typeof scriptOf>> {
  const parts = ({ query, variables, udfs, baseFolder }: Draft) =>
    JSON.stringify([query, variables, udfs, baseFolder]);
  return parts(draft) === parts(before) ? {} : scriptOf(draft);
}

/** Moves a draft onto a later version. Each part that the user has not changed is that version's. */
export function rebased(draft: Draft, base: Base): Draft {
  const [before, latest] = [draft.base!.original, base.original];
  const settings = { ...latest.settings, ...changedParts(draft.settings, before.settings) };
  return { ...latest, ...changedParts(draft, before), settings, base };
}

function changedParts<T extends object>(now: T, before: T) {
  const parts = Object.entries(now).filter(
    ([name, value]) => JSON.stringify(value) !== JSON.stringify(before[name as keyof T]),
  );
  return Object.fromEntries(parts) as Partial<T>;
}

export function withScript(current: Definition, script: Partial<ReturnType<typeof scriptOf>>) {
  return {
    ...current,
    query: script.query ?? current.query,
    variables: { ...current.variables, ...script.variables },
    udfs: script.udfs?.map((file) => file.name) ?? current.udfs,
  };
}
