import { useState } from "preact/hooks";
import type { Api, Pipeline } from "../api";
import { listed } from "../format";
import { usePolled } from "../hooks";
import { watchBackfill } from "../pipeline/Backfill";
import { Dialog, Option } from "../ui/Dialog";
import { Loaded } from "../ui/notices";
import { type Definition, Difference } from "./Difference";
import { type Change, sendChange, StaleVersion } from "./versioning";

type Effect = Api["Effect"];

interface Props {
  title: string;
  verb: string;
  change: Change;
  /** What the pipeline would become, if its definition changes. */
  after?: (current: Definition) => Definition;
  typed?: Record<string, string>;
  onDone?: (status: Pipeline) => void;
  /** Called if another version was made first. The dialog says so once this has returned. */
  onStale?: () => Promise<void>;
  onClose: () => void;
}

/** What the server says that a change would do. */
interface Rehearsal {
  current: Definition;
  plain: Effect;
  /** What it would do with a backfill, if it loses state and a backfill helps. */
  backfilled?: Effect;
  /** Why the dry run of a backfill failed. */
  obstacle?: string;
}

/** An update, rollback or rebuild can be made only after the server has said what it would do. */
export function DryRun({ title, verb, change, after, typed, onDone, onStale, onClose }: Props) {
  const isRebuild = change.command === "rebuild";
  const [keepsState, setKeepsState] = useState(false);
  const [wantsBackfill, setWantsBackfill] = useState(true);
  const options = keepsState ? { keep_state: true } : {};
  const send: Send = (more, signal) =>
    sendChange(change, { ...options, ...more }, signal).catch(async (error) => {
      if (error instanceof StaleVersion) await onStale?.();
      throw error;
    });
  const rehearsal = usePolled(
    JSON.stringify([change, options]),
    (signal) => rehearse(send, !isRebuild, signal),
    "once",
  );
  const { plain, backfilled, obstacle } = rehearsal.data ?? {};
  const backfills = Boolean(backfilled) && wantsBackfill;
  const effect = backfills ? backfilled : plain;
  const isLossy = Boolean(effect?.losses.length);

  async function apply(form: FormData) {
    const way = backfills ? { backfill: true } : {};
    const status = await send({ ...way, allow_state_loss: form.has("loss") });
    watchBackfill(status);
    onDone?.(status);
  }

  return (
    <Dialog
      {...{ title, onClose }}
      verb={backfills ? `Backfill and ${verb.toLowerCase()}` : verb}
      wide
      dangerous={isLossy}
      act={effect?.changed.length ? apply : undefined}
    >
      <p class="muted">This is a dry run. Nothing has changed yet.</p>
      <Loaded from={rehearsal}>
        {({ current }) => (
          <>
            {!effect!.changed.length && <div class="notice">Nothing would change.</div>}
            <Sinks effect={effect!} />
            {backfilled && (
              <div class="options" role="radiogroup" aria-label="How to switch">
                <Option
                  type="radio"
                  name="way"
                  label="Backfill first"
                  chosen={wantsBackfill}
                  onChange={() => setWantsBackfill(true)}
                >
                  {describeBackfill(backfilled, change.basedOn)}
                </Option>
                <Option
                  type="radio"
                  name="way"
                  label="Switch at once"
                  chosen={!wantsBackfill}
                  onChange={() => setWantsBackfill(false)}
                >
                  This loses state. Choose it to see what the sinks would lack.
                </Option>
              </div>
            )}
            {obstacle && (
              <div class="notice warn">
                <strong>A backfill is not possible now</strong>
                <pre>{obstacle}</pre>
              </div>
            )}
            {isRebuild && effect!.backfills.length > 0 && (
              <p>{describeBackfill(effect!, change.basedOn)}</p>
            )}
            {isLossy && (
              // The key clears it, so that consent to one loss is not taken for another.
              <Option
                key={backfills}
                name="loss"
                label={effect!.backfills.length ? "Accept these gaps" : "Go on without that state"}
                required
              />
            )}
            <Names title="State that is kept" tone="good" names={stateIn(effect!.kept)} />
            <Names title="New state" names={stateIn(effect!.new)} />
            <Names title="State that is dropped" tone="warn" names={stateIn(effect!.dropped)} />
            {after && (
              <div class="card">
                <Difference before={current} after={after(current)} typed={typed} />
              </div>
            )}
          </>
        )}
      </Loaded>
      {!isRebuild && (Boolean(plain?.losses.length) || keepsState) && (
        <Option
          name="keep"
          label="Keep state across a changed filter"
          chosen={keepsState}
          onChange={setKeepsState}
        >
          Rows already counted stay counted. Only for append-only input.
        </Option>
      )}
    </Dialog>
  );
}

type Send = (
  options: Parameters<typeof sendChange>[1],
  signal?: AbortSignal,
) => ReturnType<typeof sendChange>;

/** Makes the dry run, and if that loses state, another with a backfill. */
async function rehearse(send: Send, mayBackfill: boolean, signal: AbortSignal): Promise<Rehearsal> {
  const current = await send({ dry_run: true }, signal);
  const plain = current.effect;
  if (!(mayBackfill && plain.losses.length)) return { current, plain };
  try {
    const { effect } = await send({ dry_run: true, backfill: true }, signal);
    if (effect.backfills.length || effect.losses.length < plain.losses.length) {
      return { current, plain, backfilled: effect };
    }
    // These go on to say why no backfill helps.
    const explained = (loss: string) => effect.losses.find((each) => each.startsWith(loss)) ?? loss;
    return { current, plain: { ...plain, losses: plain.losses.map(explained) } };
  } catch (error) {
    if (error instanceof StaleVersion) throw error;
    return { current, plain, obstacle: (error as Error).message };
  }
}

function describeBackfill({ backfills }: Effect, version: number) {
  if (!backfills.length) return "Nothing has to be read again, so the switch is immediate.";
  return (
    `Reads the history of ${listed(backfills)} while version ${version} keeps serving, ` +
    "and then switches. You can cancel it until then."
  );
}

const isSink = (line: string) => line.startsWith("table ");
const stateIn = (lines: string[]) => lines.filter((line) => !isSink(line));

/** What the readers of each sink would see, the losses first. */
function Sinks({ effect }: { effect: Effect }) {
  const { kept, dropped, losses } = effect;
  const names = [...losses, ...[...kept, ...effect.new, ...dropped].filter(isSink)];
  return (
    <div aria-live="polite">
      <Names
        title="What readers of the sinks would see"
        tone={losses.length ? "bad" : "good"}
        names={names}
      />
    </div>
  );
}

function Names({ title, tone = "", names }: { title: string; tone?: string; names: string[] }) {
  if (!names.length) return null;
  return (
    <section class={`notice ${tone}`} aria-label={title}>
      <strong>{title}</strong>
      <ul>
        {names.map((name) => (
          <li>{name}</li>
        ))}
      </ul>
    </section>
  );
}
