import { useState } from "preact/hooks";
import { type Api, getAll } from "../api";
import { bytes, count, duration, orNothing, rate, relative, sum } from "../format";
import { usePolled, useTitle } from "../hooks";
import { BackfillBadge } from "../pipeline/Backfill";
import { Empty, Loaded } from "../ui/notices";
import { Badge, Filter, matches, PipelineLink } from "../ui/parts";
import { Sparkline } from "../ui/Sparkline";
import { type Column, counted, Table } from "../ui/Table";

type Row = Api["PipelineSummary"] & { flow?: Api["Throughput"] };

const COLUMNS: Column<Row>[] = [
  ["Name", (row) => <Name row={row} />, "text"],
  [
    "Status",
    (row) => (
      <>
        <Badge status={row.status} /> {row.backfill && <BackfillBadge backfill={row.backfill} />}
      </>
    ),
  ],
  ["Last minute", ({ flow }) => <Sparkline values={flow?.rows_read_per_second ?? []} />],
  ["Reading", ({ flow }) => orNothing(flow?.rows_read_per_second.at(-1), rate), "number"],
  ["Writing", ({ flow }) => orNothing(flow?.rows_written_per_second, rate), "number"],
  ["Watermark lag", ({ flow }) => orNothing(flow?.watermark_lag_seconds, duration), "number"],
  counted("Rows read", (row) => row.rows_read),
  counted("Rejects", (row) => row.rejects),
  ["State", (row) => bytes(row.state_bytes), "number"],
  counted("Parallelism", (row) => row.parallelism),
  counted("Restarts", (row) => row.restarts),
];

export function Pipelines() {
  useTitle("Pipelines");
  const [filter, setFilter] = useState("");
  const pipelines = usePolled("pipelines", load);
  const statuses = Map.groupBy(pipelines.data ?? [], (row) => row.status);
  return (
    <>
      <div class="heading">
        <h1>Pipelines</h1>
        {[...statuses].map(([status, rows]) => (
          <Badge status={status} label={`${count(rows.length)} ${status.toLowerCase()}`} />
        ))}
        <div class="tools">
          <Filter label="Filter by name or status" value={filter} onChange={setFilter} />
          <a class="button primary" href="#/new">
            New pipeline
          </a>
        </div>
      </div>
      <Loaded from={pipelines}>
        {(rows) => (
          <div class="card">
            <Table
              rows={rows.filter((row) =>
                matches(filter, row.name, row.status, row.backfill ? "backfill" : null),
              )}
              columns={COLUMNS}
              keyOf={(row) => row.name}
              empty={
                rows.length ? (
                  <Empty title="No pipeline matches" />
                ) : (
                  <Empty title="No pipelines yet">
                    <a href="#/new">Write one here</a>, or run <code>tailrace submit job.sql</code>.
                  </Empty>
                )
              }
            />
          </div>
        )}
      </Loaded>
    </>
  );
}

function Name({ row }: { row: Row }) {
  const nextRun = row.next_run_at && `Next run ${relative(row.next_run_at)}`;
  const note = row.error ?? nextRun ?? (row.waiting_for && `Waiting for ${row.waiting_for}`);
  return (
    <>
      <strong>
        <PipelineLink name={row.name} />
      </strong>
      {note && (
        <div class={`one-line ${row.error ? "bad-text" : "muted"}`} title={note}>
          {note}
        </div>
      )}
    </>
  );
}

/** Those in trouble come first. */
async function load(signal: AbortSignal): Promise<Row[]> {
  const [pipelines, flows] = await Promise.all([
    getAll<Api["PipelineSummary"]>("/pipelines", signal),
    getAll<Api["Throughput"]>("/throughput", signal),
  ]);
  const flowsOf = Map.groupBy(flows, (flow) => flow.name.split("@")[0]);
  return pipelines
    .map((row) => ({ ...row, flow: flowsOf.get(row.name)?.reduce(together) }))
    .sort((a, b) => Number(!a.error) - Number(!b.error));
}

/** Of a set's replicas, whose samples are matched from the latest back. */
function together(a: Api["Throughput"], b: Api["Throughput"]): Api["Throughput"] {
  const both = [a, b];
  const length = Math.max(...both.map((flow) => flow.rows_read_per_second.length));
  const lags = both.flatMap((flow) => flow.watermark_lag_seconds ?? []);
  return {
    name: a.name,
    rows_read_per_second: Array.from({ length }, (_, at) =>
      sum(both.map((flow) => flow.rows_read_per_second.at(at - length) ?? 0)),
    ),
    rows_written_per_second: a.rows_written_per_second + b.rows_written_per_second,
    watermark_lag_seconds: lags.length ? Math.max(...lags) : null,
  };
}
