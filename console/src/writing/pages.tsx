import { useState } from "preact/hooks";
import { type Api, call, get, type Pipeline, pipelinePath } from "../api";
import { usePolled, useTitle } from "../hooks";
import { Loaded } from "../ui/notices";
import {
  type Base,
  changedScript,
  changedSettings,
  type Draft,
  draftOf,
  rebased,
  scriptOf,
  type Setting,
  SETTINGS,
  useDraft,
  withScript,
} from "./draft";
import { DryRun } from "./DryRun";
import { NewerVersion } from "./NewerVersion";
import { sendChange, StaleVersion } from "./versioning";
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
  const loading = usePolled(name, (signal) => latestVersion(name, signal), "once");
  return <Loaded from={loading}>{(opened) => <Edit opened={opened} />}</Loaded>;
}

async function latestVersion(name: string, signal?: AbortSignal): Promise<Base> {
  const path = pipelinePath(name);
  // In this order, a version made between the two is a conflict rather than missed.
  const pipeline = await get<Pipeline>(path, signal);
  const script = await get<Api["Script"]>(`${path}/script`, signal);
  return { version: pipeline.version, original: draftOf(pipeline, script) };
}

function Edit({ opened }: { opened: Base }) {
  const { name } = opened.original;
  const path = pipelinePath(name);
  const drafting = useDraft(`draft ${name}`, { ...opened.original, base: opened });
  const { draft } = drafting;
  const base = draft.base!;
  const [latest, setLatest] = useState(opened);
  // A pipeline that was deleted and submitted again may have the same number.
  const isStale = latest.version !== base.version || latest.original.query !== base.original.query;
  const [script, setScript] = useState<ReturnType<typeof changedScript>>();
  const settings = changedSettings(draft);
  const typed = Object.entries(settings).map(([k, v]) => [SETTINGS[k as Setting].label, `${v}`]);
  const update = { name, basedOn: base.version, command: "update" } as const;

  async function showLatest() {
    setLatest(await latestVersion(name));
    setScript(undefined);
  }

  async function review() {
    if (isStale)
      throw new Error(`Continue from version ${latest.version} first, or discard your draft.`);
    const changed = changedScript(draft, base.original);
    try {
      // So that a mistake is shown in the editor, not in the dialog.
      if (changed.query !== undefined)
        await sendChange({ ...update, body: changed }, { dry_run: true });
      setScript(changed);
    } catch (error) {
      if (!(error instanceof StaleVersion)) throw error;
      await showLatest();
    }
  }

  function leave() {
    drafting.discard();
    location.hash = path;
  }

  function finish({ backfill }: Pipeline) {
    if (!backfill) return leave();
    drafting.change({ isBackfilled: true });
    location.hash = path;
  }

  function rebase() {
    drafting.change({ ...rebased(draft, latest), isBackfilled: false });
    // The button that had the focus goes.
    document.querySelector("main")?.focus();
  }

  const notice = isStale && <NewerVersion {...{ base, latest }} onContinue={rebase} />;
  return (
    <>
      <Workbench
        key={`${base.version} ${base.original.query}`}
        drafting={drafting}
        verb="Review update"
        onSubmit={review}
        notice={notice}
      >
        <h1>
          Edit <a href={`#${path}`}>{name}</a>
        </h1>
        <span class="muted">from version {base.version}</span>
        <button class="quiet" onClick={leave}>
          Discard
        </button>
      </Workbench>
      {script && (
        <DryRun
          title={`Update ${name}`}
          verb="Update"
          change={{ ...update, body: { ...script, ...settings } }}
          after={(current) => withScript(current, script)}
          typed={Object.fromEntries(typed)}
          onDone={finish}
          onStale={showLatest}
          onClose={() => setScript(undefined)}
        />
      )}
    </>
  );
}
