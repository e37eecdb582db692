import { useState } from "preact/hooks";
import { type Api, getAll, type Pipeline, pipelinePath } from "../api";
import { usePolled } from "../hooks";
import { Empty, Loaded } from "../ui/notices";
import { Badge, Card, Filter, matches, Time } from "../ui/parts";
import { type Column, Table } from "../ui/Table";

const TIME: Column<Api["PastError"]> = ["Time", (row) => <Time at={row.time} />];
const MESSAGE: Column<Api["PastError"]> = ["Message", (row) => row.message, "code"];

export function Errors({ pipeline }: { pipeline: Pipeline }) {
  return (
    <Card title="Latest errors">
      <Table
        rows={pipeline.errors.toReversed()}
        stacks
        columns={[TIME, MESSAGE]}
        empty={<Empty title="No errors" />}
      />
    </Card>
  );
}

export function Logs({ pipeline }: { pipeline: Pipeline }) {
  const path = `${pipelinePath(pipeline.name)}/logs`;
  const log = usePolled(path, (signal) => getAll<Api["LogLine"]>(path, signal));
  const [filter, setFilter] = useState("");
  return (
    <Card
      title="Log, newest first"
      tools={<Filter label="Filter by level or text" value={filter} onChange={setFilter} />}
    >
      <Loaded from={log}>
        {(lines) => (
          <Table
            rows={lines.filter((line) => matches(filter, line.level, line.message)).reverse()}
            columns={[TIME, ["Level", (line) => <Badge status={line.level} />], MESSAGE]}
            stacks
            keyOf={(line) => line.id}
            empty={<Empty title={filter ? "No line matches" : "Nothing is logged yet"} />}
          />
        )}
      </Loaded>
    </Card>
  );
}
