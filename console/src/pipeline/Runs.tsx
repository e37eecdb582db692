import { type Api, getAll, type Pipeline, pipelinePath } from "../api";
import { duration, NOTHING, orNothing } from "../format";
import { usePolled } from "../hooks";
import { Empty, Loaded } from "../ui/notices";
import { Badge, Card, Time } from "../ui/parts";
import { type Column, counted, Table } from "../ui/Table";
import { ROW_COUNTS } from "./Overview";

type Run = Api["RunView"];

const COLUMNS: Column<Run>[] = [
  ["Run", (run) => run.id],
  ["Result", (run) => <Badge status={run.result} />],
  ["Cause", (run) => run.cause],
  ["Started", (run) => <Time at={run.started_at} />],
  ["Took", length, "number"],
  counted("Version", (run) => run.version),
  ...ROW_COUNTS,
  counted("Restarts", (run) => run.restarts),
  ["Error", (run) => orNothing(run.error), "code"],
];

export function Runs({ pipeline }: { pipeline: Pipeline }) {
  const path = `${pipelinePath(pipeline.name)}/runs`;
  const runs = usePolled(path, (signal) => getAll<Run>(path, signal));
  return (
    <Card title="Runs">
      <Loaded from={runs}>
        {(rows) => (
          <Table
            rows={rows.toReversed()}
            columns={COLUMNS}
            keyOf={(run) => run.id}
            empty={
              <Empty title="No runs">
                {!pipeline.schedule && "Only a pipeline with a schedule has runs."}
              </Empty>
            }
          />
        )}
      </Loaded>
    </Card>
  );
}

function length({ started_at, ended_at, result }: Run) {
  if (!started_at || !(ended_at || result === "Running")) return NOTHING;
  return duration(((ended_at ? Date.parse(ended_at) : Date.now()) - Date.parse(started_at)) / 1000);
}
