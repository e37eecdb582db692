import type { EditorView } from "@codemirror/view";
import { useEffect, useRef, useState } from "preact/hooks";
import { Failure } from "../ui/notices";

type Module = typeof import("./editor");

/** The editor is most of the console's code, so only pages that show SQL load it. */
export function useEditor<View extends EditorView>(
  create: (editor: Module, parent: HTMLElement) => View,
  inputs: unknown[],
) {
  const parent = useRef<HTMLDivElement>(null);
  const view = useRef<View>(null);
  const [error, setError] = useState<Error>();
  useEffect(() => {
    let isWanted = true;
    import("./editor").then(
      (editor) => isWanted && (view.current = create(editor, parent.current!)),
      () => setError(new Error("The editor did not load. Reload the page.")),
    );
    return () => {
      isWanted = false;
      view.current?.destroy();
    };
  }, inputs);
  return { view, element: error ? <Failure error={error} /> : <div class="sql" ref={parent} /> };
}
