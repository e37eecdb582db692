import { render } from "preact";
import "uplot/dist/uPlot.min.css";
import { openSession } from "./api";
import { App } from "./App";
import { askOtherTabs, currentSession } from "./session";
import "./styles/base.css";
import "./styles/parts.css";
import "./styles/pipeline.css";
import "./styles/writing.css";

const CODE = "#code=";

async function start() {
  let refusal: Error | undefined;
  if (location.hash.startsWith(CODE)) {
    const code = location.hash.slice(CODE.length);
    history.replaceState(null, "", "#/");
    await openSession(code).catch((error) => (refusal = error));
  }
  if (!currentSession()) askOtherTabs();
  render(<App refusal={refusal} />, document.getElementById("console")!);
}

// A link that is pasted into an open tab loads nothing by itself.
addEventListener("hashchange", () => location.hash.startsWith(CODE) && location.reload());
start();
