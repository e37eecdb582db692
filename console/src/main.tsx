import { render } from "preact";
import "uplot/dist/uPlot.min.css";
import { openSession } from "./api";
import { App } from "./App";
import { askOtherTabs, currentSession } from "./session";
import "./styles/base.css";
import "./styles/parts.css";
import "./styles/pipeline.css";
import "./styles/writing.css";

const CREDENTIAL = /[#?&](?:code|token)=([^#&]*)/;

/** Takes a link's code or token out of the address bar. */
function takeCredential(): string | undefined {
  const credential = CREDENTIAL.exec(location.search + location.hash)?.[1];
  if (credential === undefined) return;
  const place = /^#\/[^?&]*/.exec(location.hash)?.[0] ?? "#/";
  history.replaceState(null, "", location.pathname + place);
  try {
    return decodeURIComponent(credential);
  } catch {
    return credential; // Its percent sign is its own.
  }
}

async function start() {
  let refusal: Error | undefined;
  const credential = takeCredential();
  if (credential) await openSession(credential).catch((error) => (refusal = error));
  if (!currentSession()) askOtherTabs();
  render(<App refusal={refusal} />, document.getElementById("console")!);
}

// A link that is pasted into an open tab loads nothing by itself.
addEventListener("hashchange", () => CREDENTIAL.test(location.hash) && location.reload());
start();
