// A backfill's progress, on its pipeline's page and in the list.
import { useState } from "preact/hooks";
import { type Api, call, type Pipeline, pipelinePath } from "../api";
import { bytes, count, listed, orNothing, relative } from "../format";
import { Dialog } from "../ui/Dialog";
import { Problem } from "../ui/notices";
import { Badge, Card, Facts } from "../ui/parts";

type View = Api["BackfillView"];

/** The last backfill seen of each pipeline, since one that has failed is in no status. */
const watched = new Map<string, View>();

/** Remembers a status's backfill, so that the pipeline's page can tell if it fails. */
export function watchBackfill({ name, backfill }: Pick<Pipeline, "name" | "backfill">) {
  if (backfill) watched.set(name, backfill);
}

/** Rounded down, so that 100% is never early. */
function percentRead({ rows_read, rows_to_read }: View) {
  return rows_to_read ? Math.floor((100 * rows_read) / rows_to_read) : 0;
}

/** The mark of a backfill in the list of pipelines. */
export function BackfillBadge({ backfill }: { backfill: View }) {
  const { stage } = backfill;
  const progress = stage === "catching_up" ? `${percentRead(backfill)}%` : stage;
  return <Badge status={backfill.error ? "recovering" : stage} label={`Backfill ${progress}`} />;
}

/** The backfill that is under way, or why the one that was has failed. */
export function Backfill({ pipeline }: { pipeline: Pipeline }) {
  const { name, backfill, version, errors } = pipeline;
  watchBackfill(pipeline);
  if (backfill) return <Progress key={backfill.started_at} {...{ pipeline, backfill }} />;
  const [ended, error] = [watched.get(name), errors.at(-1)];
  if (!ended?.started_at || version >= ended.version) return null;
  if (!error || Date.parse(error.time) < Date.parse(ended.started_at)) return null;
  return (
    <Problem>
      <strong>The backfill to version {ended.version} ended without a switch</strong>
      <pre>{error.message}</pre>
    </Problem>
  );
}

function Progress({ pipeline, backfill }: { pipeline: Pipeline; backfill: View }) {
  const [isAsking, setAsking] = useState(false);
  const { name, version } = pipeline;
  const hasSwitched = version >= backfill.version;
  const facts = {
    "Rows read": `${count(backfill.rows_read)} of ${count(backfill.rows_to_read)} (${percentRead(backfill)}%)`,
    Sources: listed(backfill.tables),
    State: bytes(backfill.state_bytes),
    Restarts: count(backfill.restarts),
    Started: orNothing(backfill.started_at, relative),
    "Waiting for":
      backfill.stage === "paused"
        ? "the pipeline to be started"
        : (backfill.waiting_for ?? "nothing"),
  };
  const tools = (
    <div class="tools">
      <span role="status" aria-label="Backfill stage">
        <Badge status={backfill.stage} />
      </span>
      {!hasSwitched && <button onClick={() => setAsking(true)}>Cancel backfill</button>}
    </div>
  );
  return (
    <>
      <Card title={`Backfill to version ${backfill.version}`} tools={tools}>
        <div class="backfill">
          <progress aria-label="Rows read" max={100} value={percentRead(backfill)} />
          <Facts of={facts} look="settings" />
        </div>
        {backfill.error && (
          <Problem>
            <pre>{backfill.error}</pre>
          </Problem>
        )}
      </Card>
      {isAsking && (
        <Dialog
          title={`Cancel the backfill of ${name}`}
          verb="Cancel the backfill"
          dangerous
          act={() =>
            call("DELETE", `${pipelinePath(name)}/backfill`).then(() => watched.delete(name))
          }
          onClose={() => setAsking(false)}
        >
          <p>
            Version {version} and its sinks stay as they are. The backfill's state is deleted, and
            no version is made.
          </p>
        </Dialog>
      )}
    </>
  );
}
