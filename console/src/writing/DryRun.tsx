import { useState } from "preact/hooks";
import { type Api, call } from "../api";
import { usePolled } from "../hooks";
import { Dialog, Option } from "../ui/Dialog";
import { Loaded } from "../ui/notices";
import { type Definition, Difference } from "./Difference";

interface Props {
  title: string;
  verb: string;
  request: [method: string, path: string, body: object];
  /** What the pipeline would become. */
  after: (current: Definition) => Definition;
  typed?: Record<string, string>;
  /** The version that the change was written against. */
  basedOn?: number;
  onDone?: () => void;
  onClose: () => void;
}

/** An update or rollback can be made only after the server has said what it would do. */
export function DryRun({ title, verb, request, after, typed, basedOn, onDone, onClose }: Props) {
  const [method, path, change] = request;
  const [keepsState, setKeepsState] = useState(false);
  const body = { ...change, keep_state: keepsState };
  const rehearsal = usePolled(
    JSON.stringify(body),
    (signal) => call<Api["Updated"]>(method, path, { body: { ...body, dry_run: true }, signal }),
    "once",
  );
  const effect = rehearsal.data?.effect;
  const isLossy = Boolean(effect?.losses.length);

  async function apply(form: FormData) {
    await call(method, path, { body: { ...body, allow_state_loss: form.has("loss") } });
    onDone?.();
  }

  return (
    <Dialog
      {...{ title, verb, onClose }}
      wide
      dangerous={isLossy}
      act={effect?.changed.length ? apply : undefined}
    >
      <p class="muted">This is a dry run. Nothing has changed yet.</p>
      <Loaded from={rehearsal}>
        {(current) => (
          <>
            {basedOn !== undefined && basedOn !== current.version && (
              <div class="notice warn">
                Version {current.version} was made while you edited version {basedOn}. The
                difference below is from version {current.version}.
              </div>
            )}
            {!effect!.changed.length && <div class="notice">Nothing would change.</div>}
            <Names title="State that would be lost" tone="bad" names={effect!.losses} />
            <Names title="Kept" tone="good" names={effect!.kept} />
            <Names title="New" names={effect!.new} />
            <Names title="Dropped" tone="warn" names={effect!.dropped} />
            <div class="card">
              <Difference before={current} after={after(current)} typed={typed} />
            </div>
            {isLossy && <Option name="loss" label="Go on without that state" required />}
          </>
        )}
      </Loaded>
      {(isLossy || keepsState) && (
        <label class="option">
          <input type="checkbox" checked={keepsState} onChange={() => setKeepsState(!keepsState)} />
          <span>
            Keep state across a changed filter
            <small>Rows already counted stay counted. Only for append-only input.</small>
          </span>
        </label>
      )}
    </Dialog>
  );
}

function Names({ title, tone = "", names }: { title: string; tone?: string; names: string[] }) {
  if (!names.length) return null;
  return (
    <div class={`notice ${tone}`}>
      <strong>{title}</strong>
      <ul>
        {names.map((name) => (
          <li>{name}</li>
        ))}
      </ul>
    </div>
  );
}
