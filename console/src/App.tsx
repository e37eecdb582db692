import { useErrorBoundary, useLayoutEffect, useRef, useState } from "preact/hooks";
import { useListener } from "./hooks";
import { Cluster } from "./pages/Cluster";
import { Pipelines } from "./pages/Pipelines";
import { SignIn } from "./pages/SignIn";
import { Workflow } from "./pages/Workflow";
import { Workflows } from "./pages/Workflows";
import { PipelinePage } from "./pipeline/PipelinePage";
import { currentSession, sessionChanges, signOut } from "./session";
import { Empty, Problem } from "./ui/notices";
import { Shortcuts } from "./ui/Shortcuts";
import { ThemeSwitch } from "./ui/ThemeSwitch";
import { EditPipeline, NewPipeline } from "./writing/pages";

const SECTIONS = { pipelines: "Pipelines", workflows: "Workflows", cluster: "Cluster" };

export function App({ refusal }: { refusal?: Error }) {
  const [, redraw] = useState({});
  useListener(window, "hashchange", () => redraw({}));
  useListener(sessionChanges, "change", () => redraw({}));
  const main = useRef<HTMLElement>(null);
  const isSignedIn = currentSession() !== null;
  const path = location.hash.slice(2).split("/");
  const section = path[0] && path[0] !== "new" ? path[0] : "pipelines";
  const place = path.slice(0, path[2] === "edit" ? 3 : 2).join("/");
  useLayoutEffect(() => {
    main.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [place, isSignedIn]);

  if (!isSignedIn) return <SignIn refusal={refusal} />;
  return (
    <>
      <header class="top">
        <a class="brand" href="#/">
          <img src="static/icon.svg" alt="" />
          <span>Tailrace</span>
        </a>
        <nav aria-label="Sections">
          {Object.entries(SECTIONS).map(([name, label]) => (
            <a href={`#/${name}`} aria-current={name === section && "page"}>
              {label}
            </a>
          ))}
        </nav>
        <span class="muted wide-only">Times are UTC</span>
        <Shortcuts />
        <ThemeSwitch />
        <button class="quiet" onClick={signOut}>
          Sign out
        </button>
      </header>
      <main ref={main} tabIndex={-1}>
        <Contained key={place} path={path} />
      </main>
    </>
  );
}

function Contained({ path }: { path: string[] }) {
  const [error] = useErrorBoundary();
  return error ? (
    <Problem>This page cannot be shown: {String(error)}</Problem>
  ) : (
    <Page path={path} />
  );
}

function Page({ path }: { path: string[] }) {
  const [section, name, tab] = path.map(decodeURIComponent);
  switch (section || "pipelines") {
    case "pipelines":
      if (!name) return <Pipelines />;
      return tab === "edit" ? <EditPipeline name={name} /> : <PipelinePage name={name} tab={tab} />;
    case "new":
      return <NewPipeline />;
    case "workflows":
      return name ? <Workflow name={name} /> : <Workflows />;
    case "cluster":
      return <Cluster />;
    default:
      return <Empty title="There is no such page" />;
  }
}
