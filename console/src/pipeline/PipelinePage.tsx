import { get, type Pipeline, pipelinePath } from "../api";
import { compact, relative } from "../format";
import { usePolled, useTitle } from "../hooks";
import { Empty, Loaded, Problem } from "../ui/notices";
import { Badge, PipelineLink } from "../ui/parts";
import { Backfill } from "./Backfill";
import { Checkpoints } from "./Checkpoints";
import { Commands, isAtRest } from "./Commands";
import { Errors, Logs } from "./Logs";
import { Overview } from "./Overview";
import { Rejects } from "./Rejects";
import { Runs } from "./Runs";
import { Versions } from "./Versions";

const TABS = { Overview, Errors, Logs, Rejects, Checkpoints, Runs, Versions };

export function PipelinePage({ name, tab = "overview" }: { name: string; tab?: string }) {
  const path = pipelinePath(name);
  const status = usePolled(path, (signal) => get<Pipeline>(path, signal), 1000);
  useTitle(status.data ? `${name}: ${status.data.status}` : name);
  const Tab = Object.entries(TABS).find(([label]) => label.toLowerCase() === tab)?.[1];
  const [set, replica] = name.split("@");
  return (
    <Loaded from={status}>
      {(pipeline) => {
        const { error, waiting_for, next_run_at, errors, rejects } = pipeline;
        const counts: Record<string, number> = { Errors: errors.length, Rejects: rejects };
        return (
          <>
            <div class="heading">
              <h1>{name}</h1>
              <span role="status" aria-label="Status">
                <Badge status={pipeline.status} />
              </span>
              <span class="muted">
                version {pipeline.version}
                {pipeline.schedule && ` · schedule ${pipeline.schedule}`}
                {next_run_at && ` · next run ${relative(next_run_at)}`}
                {replica && [" · a replica of ", <PipelineLink name={set!} />]}
              </span>
              <Commands pipeline={pipeline} />
            </div>
            {error && (
              <Problem>
                <pre>{error}</pre>
              </Problem>
            )}
            {/* Even if it is nothing, so that the page does not jump at each checkpoint. */}
            {(waiting_for || !isAtRest(pipeline)) && (
              <p class="waiting">
                <span class="muted">Waiting for</span> {waiting_for ?? "nothing"}
              </p>
            )}
            <Backfill pipeline={pipeline} />
            <nav class="tabs" aria-label="Pipeline">
              {Object.keys(TABS).map((label) => (
                <a
                  href={`#${path}/${label.toLowerCase()}`}
                  aria-current={label.toLowerCase() === tab && "page"}
                >
                  {label}
                  {counts[label] ? <span class="count">{compact(counts[label])}</span> : null}
                </a>
              ))}
            </nav>
            {Tab ? <Tab pipeline={pipeline} /> : <Empty title="There is no such tab" />}
          </>
        );
      }}
    </Loaded>
  );
}
