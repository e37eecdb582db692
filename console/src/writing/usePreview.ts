import { useEffect, useRef, useState } from "preact/hooks";
import { linesOf, send } from "../api";
import { parseExactly } from "../json";

export type Row = Record<string, unknown>;
export type End = "finished" | "row_limit" | "time_limit" | "failed" | "stopped";

export interface Sink {
  table: string;
  columns: { name: string; type: string }[];
  updating: boolean;
  changes: { row: Row; weight: number }[];
}

export interface Results {
  sinks: Sink[];
  end?: End;
  error?: string | null;
  warnings?: string[];
}

type Line =
  | Omit<Sink, "changes">
  | { table: string; rows: Row[]; weights?: number[] | null }
  | { end: End; error: string | null; warnings?: string[] };

const CUT_OFF = "The connection closed before the preview ended.";

/** The server ends a preview when its request is closed. */
export function usePreview() {
  const [results, setResults] = useState<Results>();
  const request = useRef<AbortController>(null);
  const abort = () => request.current?.abort();
  useEffect(() => abort, []);
  const take = (line: Line) => setResults((last) => last && (last.end ? last : added(last, line)));

  /** Returns once the script has compiled. */
  async function start(script: object) {
    const { signal } = (request.current = new AbortController());
    const response = await send("POST", "/preview", {
      body: script,
      signal,
      accept: "application/x-ndjson",
    });
    setResults({ sinks: [] });
    follow(response)
      .catch(() => {})
      .then(() => signal.aborted || take({ end: "failed", error: CUT_OFF }));
  }

  async function follow(response: Response) {
    for await (const lines of linesOf(response)) {
      for (const line of lines) take(parseExactly(line));
    }
  }

  function stop() {
    abort();
    take({ end: "stopped", error: null });
  }

  function clear() {
    abort();
    setResults(undefined);
  }

  return { results, start, stop, clear };
}

function added(results: Results, line: Line): Results {
  if ("end" in line) return { ...results, ...line };
  if ("columns" in line) return { sinks: [...results.sinks, { ...line, changes: [] }] };
  const changes = line.rows.map((row, at) => ({ row, weight: line.weights?.[at] ?? 1 }));
  return {
    sinks: results.sinks.map((sink) =>
      sink.table === line.table ? { ...sink, changes: [...sink.changes, ...changes] } : sink,
    ),
  };
}
