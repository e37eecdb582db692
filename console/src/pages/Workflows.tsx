import { type Api, getAll, workflowPath } from "../api";
import { orNothing } from "../format";
import { usePolled, useTitle } from "../hooks";
import { Empty, Loaded } from "../ui/notices";
import { Badge, PipelineLink } from "../ui/parts";
import { type Column, counted, Table } from "../ui/Table";

const COLUMNS: Column<Api["WorkflowView"]>[] = [
  [
    "Name",
    ({ name }) => (
      <strong>
        <a href={`#${workflowPath(name)}`}>{name}</a>
      </strong>
    ),
  ],
  ["Pipeline", (row) => <PipelineLink name={row.pipeline} />],
  counted("Queued", (row) => row.queued),
  counted("Running", (row) => row.running),
  ["Parked", ({ parked }) => parked && <Badge status="parked" label={`${parked}`} />, "number"],
  counted("Completed", (row) => row.completed),
  ["Waiting for", (row) => orNothing(row.waiting_for), "text"],
];

export function useWorkflows() {
  return usePolled("workflows", (signal) => getAll<Api["WorkflowView"]>("/workflows", signal));
}

export function Workflows() {
  useTitle("Workflows");
  return (
    <>
      <div class="heading">
        <h1>Workflows</h1>
      </div>
      <Loaded from={useWorkflows()}>
        {(rows) => (
          <div class="card">
            <Table
              rows={rows}
              columns={COLUMNS}
              keyOf={(row) => row.name}
              empty={
                <Empty title="No workflows">
                  A pipeline declares one with <code>CREATE WORKFLOW</code>.
                </Empty>
              }
            />
          </div>
        )}
      </Loaded>
    </>
  );
}
