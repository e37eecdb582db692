import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { type Api, ApiError, call } from "../api";
import { useAction, useListener } from "../hooks";
import { Empty, Failure } from "../ui/notices";
import { Card } from "../ui/parts";
import { type Drafting, scriptOf } from "./draft";
import { Preview } from "./Preview";
import { SettingsForm } from "./SettingsForm";
import { useEditor } from "./useEditor";
import { usePreview } from "./usePreview";

interface Props {
  drafting: Drafting;
  verb: string;
  onSubmit: () => Promise<void>;
  /** Shown between the heading and the editor. */
  notice?: ComponentChildren;
  /** The heading. */
  children: ComponentChildren;
}

/** Compiling opens the tables whose columns it infers, so half-typed SQL is never sent. */
export function Workbench({ drafting, verb, onSubmit, notice, children }: Props) {
  const { draft, change } = drafting;
  const [plan, setPlan] = useState<string>();
  const action = useAction();
  const preview = usePreview();
  const { view, element } = useEditor(
    ({ SqlEditor }, parent) => new SqlEditor(parent, draft.query, (query) => change({ query })),
    [],
  );

  function attempt(work: () => Promise<void>) {
    action.run(async () => {
      view.current?.clearMistake();
      setPlan(undefined);
      preview.clear();
      await work().catch((error) => {
        if (error instanceof ApiError && error.problem.line && !error.problem.include) {
          view.current?.markMistake(error.problem.line, error.problem.column ?? 1, error.message);
        }
        throw error;
      });
    });
  }
  const check = () =>
    attempt(async () => {
      setPlan((await call<Api["Validated"]>("POST", "/validate", { body: scriptOf(draft) })).plan);
    });
  const startPreview = () => attempt(async () => preview.start(scriptOf(draft)));

  useListener(document, "keydown", (event: KeyboardEvent) => {
    const command = event.key === "s" ? check : event.key === "Enter" ? startPreview : null;
    if (command && (event.ctrlKey || event.metaKey) && !document.querySelector("dialog[open]")) {
      event.preventDefault();
      command();
    }
  });

  return (
    <>
      <div class="heading">
        {children}
        <div class="tools">
          <button onClick={check} title="Ctrl or ⌘ + S">
            Check
          </button>
          <button onClick={startPreview} title="Ctrl or ⌘ + Enter">
            Preview
          </button>
          <button class="primary" aria-busy={action.busy} onClick={() => attempt(onSubmit)}>
            {verb}
          </button>
        </div>
      </div>
      {notice}
      <div class="workbench">
        <div>
          <div class="card editor">{element}</div>
          {action.error ? (
            <Failure error={action.error} />
          ) : plan ? (
            <Card title="It compiles to this plan">
              <pre class="plan">{plan}</pre>
            </Card>
          ) : preview.results ? (
            <Preview results={preview.results} onStop={preview.stop} />
          ) : (
            <div class="card" role="status">
              <Empty title={action.busy ? "Compiling…" : "Try it first"}>
                A preview reads the real sources, writes to no sink, and stops by itself.
              </Empty>
            </div>
          )}
        </div>
        <SettingsForm {...drafting} />
      </div>
    </>
  );
}
