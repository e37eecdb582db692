import type { Api, Pipeline } from "../api";
import { bytes, count, duration, orNothing } from "../format";
import { Badge, Card, Facts, PipelineLink } from "../ui/parts";
import { type Column, counted, Table } from "../ui/Table";
import { Charts } from "./Charts";
import { Dataflow } from "./Dataflow";

export const ROW_COUNTS: Column<Pick<Pipeline, "rows_read" | "rows_written" | "rejects">>[] = [
  counted("Read", (row) => row.rows_read),
  counted("Written", (row) => row.rows_written),
  counted("Rejects", (row) => row.rejects),
];

const TABLES: Column<Api["Table"]>[] = [
  ["Table", (row) => row.name],
  ["Watermark", (row) => orNothing(row.watermark)],
  ...ROW_COUNTS,
  counted("Dropped", (row) => row.dropped),
];

const SPLITS: Column<Api["Split"]>[] = [
  ["Table", (row) => row.table],
  ["Split", (row) => row.id],
  counted("Subtask", (row) => row.subtask),
  ["Activity", (row) => <Badge status={row.activity} />],
  ["Watermark", (row) => orNothing(row.watermark)],
  ["Lag", (row) => orNothing(row.lag_seconds, duration), "number"],
];

const REPLICAS: Column<Api["ReplicaView"]>[] = [
  ["Replica", (row) => <PipelineLink name={row.name} />],
  ["Status", (row) => <Badge status={row.leaving ? "Leaving" : row.status} />],
  counted("Version", (row) => row.version),
  ["Address", (row) => row.address],
  ...ROW_COUNTS,
  counted("Restarts", (row) => row.restarts),
  ["Error", (row) => orNothing(row.error), "code"],
];

export function Overview({ pipeline }: { pipeline: Pipeline }) {
  const { replicas, tables, splits, autoscale } = pipeline;
  const figures = {
    "Rows read": count(pipeline.rows_read),
    "Rows written": count(pipeline.rows_written),
    Rejects: count(pipeline.rejects),
    State: bytes(pipeline.state_bytes),
    Checkpoint: orNothing(pipeline.last_checkpoint, count),
    Parallelism: [pipeline.parallelism, autoscale && <small> auto {autoscale}</small>],
    Restarts: count(pipeline.restarts),
  };
  return (
    <>
      <Facts of={figures} look="card figures" />
      {replicas && (
        <Card title="Replicas" tools={<span class="muted">Each has its own load and charts</span>}>
          <Table rows={replicas} columns={REPLICAS} keyOf={(row) => row.name} />
        </Card>
      )}
      <Dataflow pipeline={pipeline} />
      {!replicas && <Charts name={pipeline.name} />}
      {tables.length > 0 && (
        <Card title="Tables">
          <Table rows={tables} columns={TABLES} />
        </Card>
      )}
      {splits.length > 0 && (
        <Card title="Splits" tools={<span class="muted">Lowest watermark first</span>}>
          <Table rows={splits} columns={SPLITS} />
        </Card>
      )}
    </>
  );
}
