import { useEffect, useState } from "preact/hooks";
import { type Api, getAll, type Pipeline, pipelinePath } from "../api";
import { orNothing } from "../format";
import { refresh, usePolled } from "../hooks";
import { Loaded } from "../ui/notices";
import { Badge, Card, Facts, Time } from "../ui/parts";
import { type Column, Table } from "../ui/Table";
import { Difference, settingsOf } from "../writing/Difference";
import { DryRun } from "../writing/DryRun";
import { isReplica } from "./Commands";

type Version = Api["VersionView"];

export function Versions({ pipeline }: { pipeline: Pipeline }) {
  const path = pipelinePath(pipeline.name);
  const versions = usePolled(path, (signal) => getAll<Version>(`${path}/versions`, signal), 5000);
  // A backfill makes its version long after the command.
  useEffect(refresh, [pipeline.version]);
  const [chosen, setChosen] = useState<number>();
  const [base, setBase] = useState<number>();
  const [rollback, setRollback] = useState<{ target: Version; basedOn: number }>();

  function choose({ version }: Version) {
    setChosen(version);
    setBase(undefined);
  }

  return (
    <Loaded from={versions}>
      {(all) => {
        const shown = all.find((each) => each.version === chosen) ?? all.at(-1)!;
        const before = all.find((each) => each.version === (base ?? shown.version - 1)) ?? shown;
        const columns: Column<Version>[] = [
          [
            "Version",
            (row) => (
              <button class="link" aria-pressed={row === shown} onClick={() => choose(row)}>
                Version {row.version}
              </button>
            ),
          ],
          ["Created", (row) => <Time at={row.created_at} />],
          ["Origin", (row) => orNothing(row.origin), "text"],
          ["Last checkpoint", (row) => orNothing(row.last_checkpoint), "number"],
          [
            "Actions",
            (row) => (
              <div class="row-tools">
                {row.current ? (
                  <Badge status="current" />
                ) : (
                  !isReplica(pipeline) && (
                    <button
                      onClick={() => setRollback({ target: row, basedOn: all.at(-1)!.version })}
                    >
                      Roll back
                    </button>
                  )
                )}
              </div>
            ),
            "number",
          ],
        ];
        const comparison = (
          <label class="muted">
            Compared with{" "}
            <select value={before.version} onChange={(e) => setBase(+e.currentTarget.value)}>
              {all.map(({ version }) => (
                <option value={version}>
                  {version === shown.version ? "nothing" : `version ${version}`}
                </option>
              ))}
            </select>
          </label>
        );
        return (
          <>
            <Card title="Versions">
              <Table rows={all.toReversed()} columns={columns} keyOf={(row) => row.version} />
            </Card>
            <Card title={`Version ${shown.version}`} tools={all.length > 1 && comparison}>
              <Difference before={before} after={shown} />
              <Facts of={settingsOf(shown)} look="settings" />
            </Card>
            {rollback && (
              <DryRun
                title={`Roll back to version ${rollback.target.version}`}
                verb="Roll back"
                change={{
                  name: pipeline.name,
                  basedOn: rollback.basedOn,
                  command: "rollback",
                  body: { version: rollback.target.version },
                }}
                after={() => rollback.target}
                onClose={() => setRollback(undefined)}
              />
            )}
          </>
        );
      }}
    </Loaded>
  );
}
