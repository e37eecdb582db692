import { useState } from "preact/hooks";
import { useListener } from "../hooks";
import { Dialog } from "./Dialog";
import { Facts } from "./parts";

const PLACES: Record<string, string> = { p: "pipelines", w: "workflows", c: "cluster", n: "new" };
const HELP = {
  "p, w, c": "Pipelines, workflows, cluster",
  n: "New pipeline",
  "/": "Filter the list",
  "Ctrl or ⌘ + S": "Check the SQL",
  "Ctrl or ⌘ + Enter": "Preview the SQL",
  Esc: "Close a dialog",
};

export function Shortcuts() {
  const [isOpen, setOpen] = useState(false);
  useListener(document, "keydown", (event: KeyboardEvent) => {
    const isTyping = (event.target as Element).closest("input, select, textarea, .cm-editor");
    const isChord = event.ctrlKey || event.metaKey || event.altKey;
    if (isTyping || isChord || document.querySelector("dialog[open]")) return;
    if (event.key === "?") setOpen(true);
    else if (event.key === "/") document.querySelector<HTMLElement>("[type=search]")?.focus();
    else if (PLACES[event.key]) location.hash = `/${PLACES[event.key]}`;
    else return;
    event.preventDefault();
  });
  return (
    <>
      <button class="quiet wide-only" onClick={() => setOpen(true)}>
        Keys
      </button>
      {isOpen && (
        <Dialog title="Keys" onClose={() => setOpen(false)}>
          <Facts of={HELP} look="pairs" />
        </Dialog>
      )}
    </>
  );
}
