import { useState } from "preact/hooks";
import { type Api, call, get, type Pipeline, pipelinePath } from "../api";
import { usePolled, useTitle } from "../hooks";
import { Loaded } from "../ui/notices";
import {
  changedScript,
  changedSettings,
  type Draft,
  draftOf,
  scriptOf,
  type Setting,
  SETTINGS,
  useDraft,
  withScript,
} from "./draft";
import { DryRun } from "./DryRun";
import { Workbench } from "./Workbench";

const STARTER: Draft = {
  name: "",
  query: `CREATE TABLE ticks WITH (connector = 'impulse', event_rate = '100');

CREATE TABLE per_second WITH (connector = 'blackhole');

INSERT INTO per_second
SELECT window.start AS second, ticks
FROM (
  SELECT tumble(INTERVAL '1 second') AS window, count(*) AS ticks
  FROM ticks
  GROUP BY window
);
`,
  variables: "",
  baseFolder: "",
  udfs: [],
  settings: {},
};

export function NewPipeline() {
  useTitle("New pipeline");
  const drafting = useDraft("draft", STARTER);
  const { draft } = drafting;

  async function submit() {
    const name = draft.name.trim();
    if (!name) throw new Error("Give the pipeline a name.");
    const body = { name, ...scriptOf(draft), ...changedSettings(draft) };
    await call("POST", "/pipelines", { body });
    drafting.discard();
    location.hash = pipelinePath(name);
  }

  return (
    <Workbench drafting={drafting} verb="Submit" onSubmit={submit}>
      <h1>New pipeline</h1>
      <input
        aria-label="Name"
        placeholder="Name"
        value={draft.name}
        onInput={(event) => drafting.change({ name: event.currentTarget.value })}
      />
    </Workbench>
  );
}

export function EditPipeline({ name }: { name: string }) {
  useTitle(`Edit ${name}`);
  const path = pipelinePath(name);
  const loading = usePolled(
    path,
    async (signal) => {
      // In this order, a version made between the two is warned of rather than missed.
      const pipeline = await get<Pipeline>(path, signal);
      const script = await get<Api["Script"]>(`${path}/script`, signal);
      return { version: pipeline.version, original: draftOf(pipeline, script) };
    },
    "once",
  );
  return <Loaded from={loading}>{(loaded) => <Edit {...loaded} />}</Loaded>;
}

function Edit({ version, original }: { version: number; original: Draft }) {
  const path = pipelinePath(original.name);
  const drafting = useDraft(`draft ${original.name} ${version} ${original.query}`, {
    ...original,
    firstSettings: original.settings,
  });
  const { draft } = drafting;
  const [script, setScript] = useState<ReturnType<typeof changedScript>>();
  const settings = changedSettings(draft);
  const typed = Object.entries(settings).map(([k, v]) => [SETTINGS[k as Setting].label, `${v}`]);

  async function review() {
    const changed = changedScript(draft, original);
    // So that a mistake is shown in the editor, not in the dialog.
    if (changed.query !== undefined)
      await call("PATCH", path, { body: { ...changed, dry_run: true } });
    setScript(changed);
  }

  function leave() {
    drafting.discard();
    location.hash = path;
  }

  return (
    <>
      <Workbench drafting={drafting} verb="Review update" onSubmit={review}>
        <h1>
          Edit <a href={`#${path}`}>{original.name}</a>
        </h1>
        <span class="muted">from version {version}</span>
        <button class="quiet" onClick={leave}>
          Discard
        </button>
      </Workbench>
      {script && (
        <DryRun
          title={`Update ${original.name}`}
          verb="Update"
          request={["PATCH", path, { ...script, ...settings }]}
          after={(current) => withScript(current, script)}
          typed={Object.fromEntries(typed)}
          basedOn={version}
          onDone={leave}
          onClose={() => setScript(undefined)}
        />
      )}
    </>
  );
}
