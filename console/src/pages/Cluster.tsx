import { type Api, get, getAll } from "../api";
import { bytes, NOTHING, plural, sum } from "../format";
import { usePolled, useTitle } from "../hooks";
import { Empty, Loaded } from "../ui/notices";
import { Badge, Card, PipelineLink } from "../ui/parts";
import { type Column, counted, Table } from "../ui/Table";

const PIPELINES: Column<{ pipelines: string[] }> = [
  "Pipelines",
  ({ pipelines }) => (
    <div class="links">
      {pipelines.length ? pipelines.map((name) => <PipelineLink name={name} />) : NOTHING}
    </div>
  ),
  "text",
];

const CONTROLLERS: Column<Api["ControllerView"]>[] = [
  ["Controller", (row) => <strong>{row.id}</strong>],
  ["Status", (row) => <Badge status={row.live ? "Live" : "Lost"} />],
  ["URL", (row) => row.url],
  ["Workers attach at", (row) => row.grpc_address],
  counted("Active", (row) => row.load),
  PIPELINES,
];

const WORKERS: Column<Api["Worker"]>[] = [
  ["Worker", (row) => <strong>{row.id}</strong>],
  ["Status", (row) => <Badge status={row.leaving ? "Leaving" : "Live"} />],
  ["Host", (row) => row.host],
  ["Process", (row) => row.pid, "number"],
  ["Slots in use", (row) => `${row.slots - row.free_slots} of ${row.slots}`, "number"],
  [
    "Memory reserved",
    ({ memory_bytes: all, free_memory_bytes: free }) =>
      all ? `${bytes(all - free)} of ${bytes(all)}` : NOTHING,
    "number",
  ],
  PIPELINES,
];

export function Cluster() {
  useTitle("Cluster");
  const loading = usePolled("cluster", (signal) =>
    Promise.all([
      get<Api["Cluster"]>("/cluster", signal),
      getAll<Api["Worker"]>("/workers", signal),
    ]),
  );
  return (
    <Loaded from={loading}>
      {([cluster, workers]) => (
        <>
          <div class="heading">
            <h1>Cluster</h1>
            <span class="muted">
              Tailrace {cluster.version}, through {cluster.controller}
            </span>
          </div>
          <Card title="Controllers">
            <Table rows={cluster.controllers} columns={CONTROLLERS} keyOf={(row) => row.id} />
          </Card>
          <Card
            title="Workers"
            tools={
              <span class="muted">
                {plural(sum(workers.map((worker) => worker.free_slots)), "free slot")}
              </span>
            }
          >
            <Table
              rows={workers}
              columns={WORKERS}
              empty={
                <Empty title="No workers">
                  They start with a pipeline. On a fleet, add one with <code>tailrace worker</code>.
                </Empty>
              }
            />
          </Card>
        </>
      )}
    </Loaded>
  );
}
