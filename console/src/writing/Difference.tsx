import type { Api } from "../api";
import { bytes, NOTHING, orNothing } from "../format";
import { Table } from "../ui/Table";
import { useEditor } from "./useEditor";

export type Definition = Omit<
  Api["VersionView"],
  "version" | "current" | "origin" | "created_at" | "last_checkpoint"
>;

export function settingsOf(definition: Definition): Record<string, string> {
  const variables = Object.entries(definition.variables).map(([k, value]) => [`\${${k}}`, value]);
  return {
    Parallelism: `${definition.parallelism}`,
    "Checkpoint interval": `${definition.checkpoint_interval} s`,
    "Checkpoints kept": `${definition.keep_checkpoints}`,
    "Max restarts": `${definition.max_restarts}`,
    Memory: orNothing(definition.memory || null, bytes),
    Schedule: orNothing(definition.schedule),
    "Time zone": orNothing(definition.timezone),
    Autoscale: orNothing(definition.autoscale),
    "Autoscale window": `${definition.autoscale_window} s`,
    "UDF files": definition.udfs.join(", ") || NOTHING,
    ...Object.fromEntries(variables),
  };
}

/** The script, and then each file that it includes. */
export function sqlOf({
  query,
  includes = {},
}: {
  query: string;
  includes?: Record<string, string>;
}) {
  const files = Object.entries(includes).map(([name, text]) => `-- ${name}\n${text}`);
  return [query, ...files].join("\n\n");
}

/** The SQL of `after` with its changes marked, and the settings that differ. */
export function Difference(props: {
  before: Definition;
  after: Definition;
  /** Settings of `after` by their labels, as the user wrote them. */
  typed?: Record<string, string>;
}) {
  const { before, after, typed } = props;
  return (
    <Changes
      before={{ sql: sqlOf(before), settings: settingsOf(before) }}
      after={{ sql: sqlOf(after), settings: { ...settingsOf(after), ...typed } }}
    />
  );
}

/** SQL, and settings by their labels. */
export interface Shown {
  sql: string;
  settings: Record<string, string>;
}

/** A difference between two scripts and their settings, given as text. */
export function Changes({ before, after }: { before: Shown; after: Shown }) {
  const [{ sql: oldSql, settings: old }, { sql: newSql, settings: now }] = [before, after];
  const changed = Object.keys({ ...old, ...now }).filter((name) => old[name] !== now[name]);
  const { element } = useEditor(
    (editor, parent) => editor.showDifference(parent, oldSql, newSql),
    [oldSql, newSql],
  );
  return (
    <>
      {changed.length > 0 && (
        <Table
          rows={changed}
          columns={[
            ["Setting", (name) => name],
            ["From", (name) => <del>{orNothing(old[name])}</del>],
            ["To", (name) => <ins>{orNothing(now[name])}</ins>, "text"],
          ]}
        />
      )}
      {element}
    </>
  );
}
