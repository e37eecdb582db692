import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { type Api, get, type Pipeline, pipelinePath } from "../api";
import { count, NOTHING, orNothing, percent, plural, rate, words } from "../format";
import { usePolled } from "../hooks";
import { Dialog } from "../ui/Dialog";
import { Loaded } from "../ui/notices";
import { Card, Choice, Facts } from "../ui/parts";
import { arrange, curveThrough, type PlacedStep } from "./layout";

const STRAINED = 0.8;
const HELD_BACK = 0.3;
const SIZES = ["Fit", "Full size"] as const;
const LEAST_LEGIBLE_ZOOM = 0.65;

export function Dataflow({ pipeline }: { pipeline: Pipeline }) {
  const path = `${pipelinePath(pipeline.name)}/graph`;
  // An update changes the graph only once its attempt runs, so the version would not tell.
  const graph = usePolled(path, (signal) => get<Api["Graph"]>(path, signal), 5000);
  const [size, setSize] = useState<(typeof SIZES)[number]>("Fit");
  return (
    <Card
      title="Dataflow"
      tools={<Choice label="Zoom" options={SIZES} value={size} onChange={setSize} />}
    >
      <Loaded from={graph}>
        {(data) => <Drawing graph={data} pipeline={pipeline} fits={size === "Fit"} />}
      </Loaded>
    </Card>
  );
}

function Drawing(props: { graph: Api["Graph"]; pipeline: Pipeline; fits: boolean }) {
  const { graph, pipeline, fits } = props;
  const { width, height, steps, shuffles } = useMemo(() => arrange(graph), [JSON.stringify(graph)]);
  const [opened, setOpened] = useState<PlacedStep>();
  const loads = new Map(pipeline.steps.map((load) => [load.name, load]));
  const frame = useRef<HTMLDivElement>(null);
  const [room, setRoom] = useState(Infinity);
  useLayoutEffect(() => {
    const observer = new ResizeObserver(([entry]) => setRoom(entry!.contentRect.width - 1));
    observer.observe(frame.current!);
    return () => observer.disconnect();
  }, []);
  const zoom = fits ? Math.min(Math.max(room / width, LEAST_LEGIBLE_ZOOM), 1) : 1;
  return (
    <div class="scroller" ref={frame}>
      <div class="dataflow" style={{ ...pixels({ width, height }), zoom }}>
        <svg width={width} height={height} aria-hidden="true">
          <marker id="arrow" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="5" markerHeight="5">
            <path d="M0,0L8,4L0,8z" />
          </marker>
          {shuffles.map(({ source, points }) => (
            <path
              class={`shuffle ${isHeldBack(loads.get(source)) ? "held-back" : ""}`}
              d={curveThrough(points)}
              marker-end="url(#arrow)"
            />
          ))}
        </svg>
        {shuffles.map(({ x, y, keys }) => (
          <span class="keys" style={pixels({ left: x, top: y })} title={keys.join(", ")}>
            {keys.length ? `by ${keys.join(", ")}` : "to one"}
          </span>
        ))}
        {steps.map((step) => (
          <Step
            key={step.name}
            step={step}
            load={loads.get(step.name)}
            table={pipeline.tables.find((table) => table.name === step.nodes[0]!.table)}
            onOpen={() => setOpened(step)}
          />
        ))}
      </div>
      {opened && (
        <Dialog title={titleOf(opened)} wide onClose={() => setOpened(undefined)}>
          <Details step={opened} load={loads.get(opened.name)} />
        </Dialog>
      )}
    </div>
  );
}

function Step(props: {
  step: PlacedStep;
  load?: Api["StepLoad"];
  table?: Api["Table"];
  onOpen: () => void;
}) {
  const { step, load, table } = props;
  return (
    <button class="step" style={pixels(step.box)} onClick={props.onOpen}>
      <span class="line">
        <strong>{titleOf(step)}</strong>
        {load && <span class="muted">×{load.subtasks}</span>}
      </span>
      <span class="operators">
        {step.nodes.map((node) => (
          <span class="line">
            <span>{labelOf(node)}</span>
            <span class="muted">{node.connector ?? (node.state && "state")}</span>
          </span>
        ))}
      </span>
      <span class="line">
        <span>
          <span class="muted">in</span> {orNothing(load?.rows_in_per_second, rate)}
        </span>
        <span>
          <span class="muted">out</span> {orNothing(load?.rows_out_per_second, rate)}
        </span>
      </span>
      <span class="meters">
        <Meter label="busy" share={load?.busiest} isHigh={(load?.busiest ?? 0) > STRAINED} />
        <Meter label="blocked" share={load?.back_pressured} isHigh={isHeldBack(load)} />
      </span>
      <span class="line muted">
        {table?.watermark ? (
          <span title={table.watermark}>
            watermark {table.watermark.slice(0, 19).replace("T", " ")}
          </span>
        ) : (
          <span>{load ? `${plural(load.rows_in, "row")} in` : "no readings"}</span>
        )}
      </span>
    </button>
  );
}

function Meter({ label, share, isHigh }: { label: string; share?: number; isHigh: boolean }) {
  return (
    <span class={`meter ${isHigh ? "high" : ""}`} style={{ "--share": percent(share ?? 0) }}>
      <span class="muted">{label}</span> {orNothing(share, percent)}
    </span>
  );
}

function Details({ step, load }: { step: PlacedStep; load?: Api["StepLoad"] }) {
  const figures = load && {
    "Rows in": count(load.rows_in),
    "Rows out": count(load.rows_out),
    "Busy, mean": percent(load.busy),
    "Busy, most": percent(load.busiest),
    "Back-pressured": percent(load.back_pressured),
    "Input waiting": load.table ? percent(load.behind) : NOTHING,
  };
  return (
    <>
      {figures && <Facts of={figures} look="card figures" />}
      {step.nodes.map((node) => (
        <div>
          <h3>
            {labelOf(node)} <span class="muted">{node.id}</span>
          </h3>
          <pre class="block">
            {node.description.join("\n")}
            {node.state && `\nstate: ${node.state}`}
            {node.updating && "\nits rows may be retracted"}
          </pre>
        </div>
      ))}
    </>
  );
}

function labelOf({ operator, table }: Api["GraphNode"]) {
  return table ? `${operator === "source" ? "read" : "write"} ${table}` : words(operator);
}

function titleOf({ name, nodes }: PlacedStep) {
  return nodes[0]!.table ?? name;
}

function isHeldBack(load?: Api["StepLoad"]) {
  return (load?.back_pressured ?? 0) > HELD_BACK;
}

function pixels(lengths: Record<string, number>) {
  return Object.fromEntries(Object.entries(lengths).map(([name, value]) => [name, `${value}px`]));
}
