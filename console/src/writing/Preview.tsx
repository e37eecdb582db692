import { useState } from "preact/hooks";
import { plural, sum } from "../format";
import { asText } from "../json";
import { Empty, Problem } from "../ui/notices";
import { Badge, Card, Choice } from "../ui/parts";
import { type Column, Table } from "../ui/Table";
import type { End, Results, Sink } from "./usePreview";

type Change = Sink["changes"][number];

const ENDS: Record<End, string> = {
  finished: "Finished",
  row_limit: "Stopped at the row limit",
  time_limit: "Stopped at the time limit",
  failed: "Failed",
  stopped: "Stopped",
};
const VIEWS = ["Result", "Changes"] as const;
const WEIGHT: Column<Change> = [
  "Change",
  ({ weight }) => (weight > 0 ? <ins>+{weight}</ins> : <span class="bad-text">{weight}</span>),
];

export function Preview({ results, onStop }: { results: Results; onStop: () => void }) {
  const { sinks, end, error, warnings } = results;
  return (
    <Card
      title="Preview"
      tools={
        <div class="tools" role="status">
          <Badge status={end ?? "running"} label={end ? ENDS[end] : "Running"} />
          {!end && <button onClick={onStop}>Stop the preview</button>}
        </div>
      }
    >
      {error && (
        <Problem>
          <pre>{error}</pre>
        </Problem>
      )}
      {warnings?.map((warning) => (
        <div class="notice warn">{warning}</div>
      ))}
      {sinks.map((sink) => (
        <SinkRows key={sink.table} sink={sink} end={end} />
      ))}
    </Card>
  );
}

function SinkRows({ sink, end }: { sink: Sink; end?: End }) {
  const [view, setView] = useState<(typeof VIEWS)[number]>("Result");
  const isNetted = sink.updating && view === "Result";
  const rows = isNetted ? netted(sink.changes) : sink.changes;
  const columns = sink.columns.map(({ name, type }): Column<Change> => [
    [name, <small> {type}</small>],
    ({ row }) => {
      const value = Object.hasOwn(row, name) ? row[name] : null;
      return value === null ? <span class="muted">NULL</span> : asText(value);
    },
  ]);
  return (
    <div class="sink">
      <header>
        <h3>
          {sink.table} <span class="muted">{plural(rows.length, "row")}</span>
        </h3>
        {sink.updating && <Choice label="View" options={VIEWS} value={view} onChange={setView} />}
      </header>
      <Table rows={rows} columns={view === "Changes" ? [WEIGHT, ...columns] : columns} />
      {!rows.length && (
        <Empty title={end ? "No rows" : "No rows yet"}>
          {end === "time_limit" && "The sources were silent, or no window closed in that time."}
        </Empty>
      )}
    </div>
  );
}

/** The rows that are left once each retraction has cancelled one. */
function netted(changes: Change[]): Change[] {
  const equalRows = Map.groupBy(changes, ({ row }) => JSON.stringify(row)).values();
  return [...equalRows].flatMap((equal) => {
    const length = Math.max(sum(equal.map(({ weight }) => weight)), 0);
    return Array.from({ length }, () => equal[0]!);
  });
}
