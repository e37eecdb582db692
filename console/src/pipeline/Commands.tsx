import { useState } from "preact/hooks";
import { call, type Pipeline, pipelinePath } from "../api";
import { refresh, useAction } from "../hooks";
import { Dialog, Option } from "../ui/Dialog";
import { Failure } from "../ui/notices";
import { DryRun } from "../writing/DryRun";

type Question = "Stop" | "Restart" | "Rescale" | "Rebuild" | "Delete";

export function isAtRest({ status }: Pipeline) {
  return status === "Stopped" || status === "Finished" || status === "Failed";
}

export function isReplica({ name }: Pipeline) {
  return name.includes("@");
}

export function Commands({ pipeline }: { pipeline: Pipeline }) {
  const { name, status } = pipeline;
  const path = pipelinePath(name);
  const [question, setQuestion] = useState<Question>();
  // What a dialog starts from must not change while it is open.
  const [{ parallelism, version }, setSeen] = useState(pipeline);
  const action = useAction();
  const post = (command: string, body = {}) => call("POST", `${path}/${command}`, { body });

  const asking = (asked: Question) => (
    <button
      onClick={() => {
        setSeen(pipeline);
        setQuestion(asked);
      }}
    >
      {asked}
    </button>
  );
  const atOnce = (label: string, command: string) => (
    <button aria-busy={action.busy} onClick={() => action.run(() => post(command).then(refresh))}>
      {label}
    </button>
  );
  const dialog = {
    title: `${question} ${name}`,
    verb: question,
    onClose: () => setQuestion(undefined),
  };

  async function remove(form: FormData) {
    if (form.get("name") !== name) throw new Error(`That is not its name, ${name}.`);
    await call("DELETE", `${path}?force=${form.has("force")}`);
    location.hash = "/pipelines";
  }

  return (
    <>
      <div class="tools">
        {isReplica(pipeline) ? (
          asking("Restart")
        ) : (
          <>
            {pipeline.schedule && status !== "Stopped" && atOnce("Run now", "trigger")}
            {isAtRest(pipeline) ? status !== "Failed" && atOnce("Start", "start") : asking("Stop")}
            {asking("Restart")}
            {asking("Rescale")}
            <a class="button" href={`#${path}/edit`}>
              Edit
            </a>
            {!pipeline.replicas && asking("Rebuild")}
            {asking("Delete")}
          </>
        )}
      </div>
      <Failure error={action.error} />
      {question === "Stop" && (
        <Dialog {...dialog} act={(form) => post("stop", stopBody(form.get("how")))}>
          <Option type="radio" name="how" value="graceful" label="After a last checkpoint" chosen>
            Open windows stay open, and a start resumes from here.
          </Option>
          <Option type="radio" name="how" value="drain" label="Drain">
            Closes every window first. Rows that come for them later are late.
          </Option>
          <Option type="radio" name="how" value="immediate" label="Immediately">
            A start repeats the work since the latest checkpoint.
          </Option>
        </Dialog>
      )}
      {question === "Restart" && (
        <Dialog {...dialog} act={(form) => post("restart", { force: form.has("force") })}>
          <p>It takes a checkpoint if it is running, and resumes from its latest one.</p>
          <Option name="force" label="Force">
            Take no checkpoint first, as for a pipeline that is stuck.
          </Option>
        </Dialog>
      )}
      {question === "Rescale" && (
        <Dialog
          {...dialog}
          act={(form) => post("rescale", { parallelism: Number(form.get("parallelism")) })}
        >
          <label class="field">
            Parallelism
            <input name="parallelism" type="number" min={1} required defaultValue={parallelism} />
          </label>
          <p class="muted">
            State moves with its keys. Without the capacity, it goes on at {parallelism}.
            {pipeline.autoscale && ` Autoscaling keeps it within ${pipeline.autoscale}.`}
          </p>
        </Dialog>
      )}
      {question === "Rebuild" && (
        <DryRun
          {...dialog}
          verb={question}
          change={{ name, basedOn: version, command: "rebuild" }}
        />
      )}
      {question === "Delete" && (
        <Dialog {...dialog} dangerous act={remove}>
          <p>Its state, checkpoints, rejects and log are deleted for good. Its output stays.</p>
          <label class="field">
            Type its name to confirm
            <input name="name" required autocomplete="off" />
          </label>
          <Option name="force" label="Force">
            Stop at once. Rows that its sinks have not committed are lost.
          </Option>
        </Dialog>
      )}
    </>
  );
}

function stopBody(how: unknown) {
  return { drain: how === "drain", immediate: how === "immediate" };
}
