import { useAction } from "../hooks";
import { Failure } from "../ui/notices";
import { Card } from "../ui/parts";
import { type Drafting, type Setting, SETTINGS } from "./draft";

const MOST_UDF_BYTES = 1 << 20;

export function SettingsForm({ draft, change }: Drafting) {
  const reading = useAction();

  async function addFiles(input: HTMLInputElement) {
    const files = [...input.files!];
    input.value = "";
    const large = files.find((file) => file.size > MOST_UDF_BYTES);
    if (large) throw new Error(`${large.name} is larger than 1 MiB.`);
    const added = await Promise.all(
      files.map(async (file) => ({ name: file.name, source: await file.text() })),
    );
    change({ udfs: [...without(...added.map((file) => file.name)), ...added] });
  }
  const without = (...names: string[]) => draft.udfs.filter((file) => !names.includes(file.name));

  return (
    <Card title="Settings">
      <div class="fields">
        {Object.entries(SETTINGS).map(([name, field]) => (
          <label class="field">
            {field.label}
            <input
              inputMode={"isNumber" in field ? "numeric" : "text"}
              placeholder={field.hint}
              value={draft.settings[name as Setting] ?? ""}
              onInput={(event) =>
                change({ settings: { ...draft.settings, [name]: event.currentTarget.value } })
              }
            />
          </label>
        ))}
        <label class="field whole">
          Variables
          <textarea
            rows={2}
            placeholder="name=value, a line for each"
            value={draft.variables}
            onInput={(event) => change({ variables: event.currentTarget.value })}
          />
        </label>
        <label class="field whole">
          Relative paths start from
          <input
            placeholder="the server's folder"
            value={draft.baseFolder}
            onInput={(event) => change({ baseFolder: event.currentTarget.value })}
          />
        </label>
        <label class="field whole">
          Python UDF files
          <input
            type="file"
            accept=".py"
            multiple
            onChange={({ currentTarget }) => reading.run(() => addFiles(currentTarget))}
          />
        </label>
        {draft.udfs.map(({ name }) => (
          <div class="file whole" key={name}>
            <code>{name}</code>
            <button
              class="link"
              aria-label={`Remove ${name}`}
              onClick={() => change({ udfs: without(name) })}
            >
              Remove
            </button>
          </div>
        ))}
        {Object.entries(draft.includes ?? {}).map(([name, text]) => (
          <details class="whole" key={name}>
            <summary>
              Includes <code>{name}</code>
            </summary>
            <pre class="plan">{text}</pre>
          </details>
        ))}
      </div>
      <Failure error={reading.error} />
    </Card>
  );
}
