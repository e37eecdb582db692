import { useState } from "preact/hooks";
import { type Api, call, getAll, type Pipeline, pipelinePath } from "../api";
import { bytes, duration } from "../format";
import { refresh, useAction, usePolled } from "../hooks";
import { Dialog, Option } from "../ui/Dialog";
import { Empty, Failure, Loaded } from "../ui/notices";
import { Badge, Card, PipelineLink, Time } from "../ui/parts";
import { type Column, Table } from "../ui/Table";
import { isAtRest, isReplica } from "./Commands";
import { ROW_COUNTS } from "./Overview";

type Checkpoint = Api["KeptCheckpoint"];

export function Checkpoints({ pipeline }: { pipeline: Pipeline }) {
  const action = useAction();
  const pin = () => call("POST", `${pipelinePath(pipeline.name)}/savepoint`).then(refresh);
  return (
    <Card
      title="Checkpoints"
      tools={
        <div class="tools">
          <span class="muted">
            Every {duration(pipeline.checkpoint_interval)}; {pipeline.keep_checkpoints} are kept
          </span>
          <button aria-busy={action.busy} onClick={() => action.run(pin)}>
            Take a savepoint
          </button>
        </div>
      }
    >
      <Failure error={action.error} />
      {pipeline.replicas ? (
        <Empty title="Each replica has its own">
          <span class="links">
            {pipeline.replicas.map(({ name }) => (
              <PipelineLink name={name} />
            ))}
          </span>
        </Empty>
      ) : (
        <Kept pipeline={pipeline} />
      )}
    </Card>
  );
}

function Kept({ pipeline }: { pipeline: Pipeline }) {
  const path = pipelinePath(pipeline.name);
  const kept = usePolled(path, (signal) => getAll<Checkpoint>(`${path}/checkpoints`, signal));
  const [asked, setAsked] = useState<{ verb: "Rewind" | "Release"; number: number }>();
  const [notes, setNotes] = useState<string[]>([]);
  const canRewind = isAtRest(pipeline) && !isReplica(pipeline);
  const dialog = { verb: asked?.verb, dangerous: true, onClose: () => setAsked(undefined) };

  async function rewind(form: FormData) {
    const body = { from_checkpoint: asked!.number, allow_state_loss: form.has("loss") };
    setNotes((await call<Api["Started"]>("POST", `${path}/start`, { body })).notes);
  }

  const columns: Column<Checkpoint>[] = [
    ["Number", (row) => row.number],
    ["Completed", (row) => <Time at={row.completed_at} />],
    ["Kept as", (row) => row.pinned && <Badge status="savepoint" />, "text"],
    ["State", (row) => bytes(row.state_bytes), "number"],
    ...ROW_COUNTS,
    [
      "Actions",
      ({ number, pinned }) => (
        <div class="row-tools">
          {pinned && <button onClick={() => setAsked({ verb: "Release", number })}>Release</button>}
          {canRewind && (
            <button onClick={() => setAsked({ verb: "Rewind", number })}>Rewind</button>
          )}
        </div>
      ),
      "number",
    ],
  ];
  return (
    <>
      {notes.map((note) => (
        <div class="notice warn" role="status">
          {note}
        </div>
      ))}
      <Loaded from={kept}>
        {(rows) => (
          <Table
            rows={rows.toReversed()}
            columns={columns}
            keyOf={(row) => row.number}
            empty={<Empty title="No checkpoint yet" />}
          />
        )}
      </Loaded>
      {asked?.verb === "Rewind" && (
        <Dialog {...dialog} title={`Rewind to checkpoint ${asked.number}`} act={rewind}>
          <p>The pipeline starts from there, so its sinks get all that followed a second time.</p>
          <Option name="loss" label="Allow state loss">
            Go on even if the present SQL cannot use all of that checkpoint's state.
          </Option>
        </Dialog>
      )}
      {asked?.verb === "Release" && (
        <Dialog
          {...dialog}
          title={`Release savepoint ${asked.number}`}
          act={() => call("DELETE", `${path}/checkpoints/${asked.number}/pin`)}
        >
          <p>It is deleted unless it is among the latest {pipeline.keep_checkpoints}.</p>
        </Dialog>
      )}
    </>
  );
}
