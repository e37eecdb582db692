import { useState } from "preact/hooks";
import { linesOf, type Pipeline, pipelinePath, send } from "../api";
import { count, orNothing, sum } from "../format";
import { usePolled } from "../hooks";
import { Empty, Loaded } from "../ui/notices";
import { Badge, Card, Filter, matches } from "../ui/parts";
import { type Column, Table } from "../ui/Table";

// They come oldest first, and there may be gigabytes of them.
const MOST_CHARACTERS = 8 << 20;

type Reject = Record<"reason", string> &
  Record<"table" | "position" | "row" | "detail", string | null>;

const COLUMNS: Column<Reject>[] = [
  ["Reason", (row) => <Badge status={row.reason} />],
  ["Table", (row) => orNothing(row.table)],
  ["Position", (row) => orNothing(row.position), "text"],
  ["Why", (row) => orNothing(row.detail), "text"],
  ["Row", (row) => orNothing(row.row), "code"],
];

export function Rejects({ pipeline: { name } }: { pipeline: Pipeline }) {
  const [round, setRound] = useState(0);
  const [filter, setFilter] = useState("");
  const loading = usePolled(`${name} ${round}`, (signal) => load(name, signal), "once");
  return (
    <Card
      title="Committed rejects, newest first"
      tools={
        <div class="tools">
          <Filter label="Filter rejects" value={filter} onChange={setFilter} />
          <button onClick={() => setRound(round + 1)}>Reload</button>
        </div>
      }
    >
      <Loaded from={loading}>
        {({ rejects, isCut }) => (
          <>
            {isCut && (
              <div class="notice warn">
                Only the oldest {count(rejects.length)} are loaded. For all of them, run{" "}
                <code>tailrace rejects {name}</code>.
              </div>
            )}
            <Table
              rows={
                filter ? rejects.filter((row) => matches(filter, ...Object.values(row))) : rejects
              }
              stacks
              columns={COLUMNS}
              empty={
                <Empty title={filter ? "No reject matches" : "No rejects"}>
                  Late and bad rows show here once a checkpoint has them.
                </Empty>
              }
            />
          </>
        )}
      </Loaded>
    </Card>
  );
}

async function load(name: string, signal: AbortSignal) {
  const rejects: Reject[] = [];
  let characters = 0;
  for await (const lines of linesOf(
    await send("GET", `${pipelinePath(name)}/rejects`, { signal }),
  )) {
    for (const line of lines) rejects.push(JSON.parse(line));
    characters += sum(lines.map((line) => line.length));
    if (characters > MOST_CHARACTERS) break;
  }
  return { rejects: rejects.reverse(), isCut: characters > MOST_CHARACTERS };
}
