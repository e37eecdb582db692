import { useState } from "preact/hooks";
import { type Api, call, send, workflowPath } from "../api";
import { count, NOTHING, orNothing } from "../format";
import { refresh, useAction, usePolled, useTitle } from "../hooks";
import { parseExactly } from "../json";
import { Dialog } from "../ui/Dialog";
import { Empty, Failure, Loaded } from "../ui/notices";
import { Badge, Card, Choice, Facts, PipelineLink, Time } from "../ui/parts";
import { type Column, counted, Table } from "../ui/Table";
import { useWorkflows } from "./Workflows";

type Instance = Api["InstanceView"];

const STATUSES = ["All", "Parked", "Running", "Queued", "Completed"] as const;

const STAGES: Column<Api["StageView"]>[] = [
  ["Stage", (row) => <strong>{row.name}</strong>],
  [
    "Consumer",
    ({ has_consumer }) =>
      has_consumer ? (
        <Badge status="served" label="Present" />
      ) : (
        <Badge status="unserved" label="None" />
      ),
  ],
  counted("Ready", (row) => row.ready),
  counted("Leased", (row) => row.leased),
  ["After", (row) => row.after.join(", ") || NOTHING, "text"],
];

const TASKS: Column<Api["TaskView"]>[] = [
  ["Stage", (row) => row.stage],
  ["Status", (row) => <Badge status={row.status} />],
  counted("Attempts", (row) => row.attempts),
  ["Consumer", (row) => orNothing(row.consumer)],
  ["Error", (row) => orNothing(row.error), "code"],
];

export function Workflow({ name }: { name: string }) {
  useTitle(name);
  return (
    <Loaded from={useWorkflows()}>
      {(all) => {
        const workflow = all.find((each) => each.name.toLowerCase() === name.toLowerCase());
        if (!workflow) return <Empty title={`There is no workflow ${name}`} />;
        const facts = {
          Queued: count(workflow.queued),
          Running: `${count(workflow.running)} of ${count(workflow.max_parallel)}`,
          Parked: count(workflow.parked),
          Completed: count(workflow.completed),
          Cancelled: count(workflow.cancelled),
        };
        return (
          <>
            <div class="heading">
              <h1>{workflow.name}</h1>
              <span class="muted">
                in <PipelineLink name={workflow.pipeline} />, on{" "}
                {workflow.triggers.join(", ") || "every event"}
              </span>
            </div>
            {workflow.waiting_for && (
              <div class="notice">
                <strong>Waiting for</strong> {workflow.waiting_for}
              </div>
            )}
            <Facts of={facts} look="card figures" />
            <Card title="Stages">
              <Table rows={workflow.stages} columns={STAGES} />
            </Card>
            <Instances path={`${workflowPath(name)}/instances`} />
          </>
        );
      }}
    </Loaded>
  );
}

function Instances({ path }: { path: string }) {
  const [status, setStatus] = useState<(typeof STATUSES)[number]>("All");
  const [after, setAfter] = useState("0");
  const [opened, setOpened] = useState<Instance>();
  const [doomed, setDoomed] = useState<Instance>();
  const retrying = useAction();
  const url = `${path}?after=${after}${status === "All" ? "" : `&status=${status.toLowerCase()}`}`;
  const page = usePolled(url, async (signal) =>
    parseExactly<Api["Page_InstanceView_"]>(await (await send("GET", url, { signal })).text()),
  );
  const order = ({ id }: Instance, what: string) =>
    call("POST", `${path}/${encodeURIComponent(id)}/${what}`);

  const columns: Column<Instance>[] = [
    [
      "Instance",
      (row) => (
        <button class="link" onClick={() => setOpened(row)}>
          {row.id}
        </button>
      ),
    ],
    ["Status", (row) => <Badge status={row.status} />],
    ["Started", (row) => <Time at={row.started_at} />],
    ["Stage", (row) => orNothing(row.stage)],
    ["Error", (row) => orNothing(row.error), "code"],
    [
      "Actions",
      (row) => (
        <div class="row-tools">
          {row.status === "parked" && (
            <button onClick={() => retrying.run(() => order(row, "retry").then(refresh))}>
              Retry
            </button>
          )}
          {row.status !== "completed" && <button onClick={() => setDoomed(row)}>Cancel</button>}
        </div>
      ),
      "number",
    ],
  ];
  function choose(chosen: typeof status) {
    setStatus(chosen);
    setAfter("0");
  }

  return (
    <Card
      title="Instances"
      tools={<Choice label="Status" options={STATUSES} value={status} onChange={choose} />}
    >
      <Failure error={retrying.error} />
      <Loaded from={page}>
        {({ items, next }) => (
          <>
            <Table
              rows={items}
              columns={columns}
              keyOf={(row) => row.id}
              empty={<Empty title="None in flight">Completed instances are not kept.</Empty>}
            />
            {after !== "0" && (
              <button class="more" onClick={() => setAfter("0")}>
                Oldest
              </button>
            )}
            {next && (
              <button class="more" onClick={() => setAfter(next)}>
                Newer
              </button>
            )}
          </>
        )}
      </Loaded>
      {opened && (
        <Dialog title={opened.id} wide onClose={() => setOpened(undefined)}>
          <Table rows={opened.tasks} columns={TASKS} />
          <h3>Event</h3>
          <pre class="block">{JSON.stringify(opened.event, null, 2)}</pre>
        </Dialog>
      )}
      {doomed && (
        <Dialog
          title={`Cancel ${doomed.id}`}
          verb="Cancel the instance"
          dangerous
          act={() => order(doomed, "cancel")}
          onClose={() => setDoomed(undefined)}
        >
          <p>It is deleted and gives no row. What its stages have done is not undone.</p>
        </Dialog>
      )}
    </Card>
  );
}
