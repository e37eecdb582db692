import { NOTHING } from "../format";
import { Changes, type Shown, sqlOf } from "./Difference";
import { type Base, type Draft, type Setting, SETTINGS } from "./draft";

/** Says that a version was made while the user edited an earlier one, and what it changed. */
export function NewerVersion(props: { base: Base; latest: Base; onContinue: () => void }) {
  const { base, latest } = props;
  return (
    <section class="notice warn newer" aria-label="Newer version">
      <p role="alert">
        <strong>
          Version {latest.version} was made while you edited version {base.version}.
        </strong>{" "}
        Nothing was overwritten, and your text is kept below. This is what version {latest.version}{" "}
        changed:
      </p>
      <div class="card">
        <Changes before={shown(base.original)} after={shown(latest.original)} />
      </div>
      <p>
        If you continue, whatever you did not edit is taken from that version. SQL is not merged, so
        if you edited it, copy in the changes that should stay.
      </p>
      <button onClick={props.onContinue}>Continue from version {latest.version}</button>
    </section>
  );
}

function shown(draft: Draft): Shown {
  const settings = Object.entries(draft.settings).map(([name, text]) => [
    SETTINGS[name as Setting].label,
    text || NOTHING,
  ]);
  const udfs = draft.udfs.map(({ name, source }) => `-- ${name}\n${source}`);
  return {
    sql: [sqlOf(draft), ...udfs].join("\n\n"),
    settings: {
      ...Object.fromEntries(settings),
      Variables: draft.variables || NOTHING,
      "Base folder": draft.baseFolder || NOTHING,
    },
  };
}
