// Where a dataflow's steps go, and the shuffles between them.
import { Graph, layout } from "@dagrejs/dagre";
import type { Api } from "../api";

// As in pipeline.css.
const STEP_WIDTH = 250;
const FRAME_HEIGHT = 116;
const OPERATOR_HEIGHT = 20;
const LABEL = { width: 84, height: 30 };

export interface Point {
  x: number;
  y: number;
}

export interface PlacedStep {
  name: string;
  nodes: Api["GraphNode"][];
  box: { left: number; top: number; width: number; height: number };
}

export interface Shuffle extends Point {
  source: string;
  keys: string[];
  points: Point[];
}

export function arrange({ nodes, edges, steps }: Api["Graph"]) {
  const byId = new Map(nodes.map((node) => [node.id, node]));
  const graph = new Graph({ multigraph: true });
  graph.setGraph({ rankdir: "LR", nodesep: 16, ranksep: 28, marginx: 16, marginy: 14 });
  for (const step of steps) {
    const height = FRAME_HEIGHT + OPERATOR_HEIGHT * step.nodes.length;
    graph.setNode(step.name, { width: STEP_WIDTH, height });
  }
  for (const { source, target, keys } of edges.filter((edge) => edge.routing === "hash")) {
    for (const { name } of steps.filter((step) => step.nodes.includes(source))) {
      graph.setEdge(name, target, { ...LABEL, labelpos: "c", source: name, keys }, keys.join());
    }
  }
  layout(graph);
  const placed = steps.map((step): PlacedStep => {
    const { x, y, width, height } = graph.node(step.name);
    return {
      name: step.name,
      nodes: step.nodes.map((id) => byId.get(id)!),
      box: { left: x - width / 2, top: y - height / 2, width, height },
    };
  });
  const shuffles: Shuffle[] = graph.edges().map((edge) => graph.edge(edge));
  const { width, height } = graph.graph();
  return { width: width as number, height: height as number, steps: placed, shuffles };
}

/** A smooth line that leaves and reaches each point level. */
export function curveThrough(points: Point[]) {
  return points
    .map(({ x, y }, at) => {
      const from = points[at - 1];
      if (!from) return `M${x},${y}`;
      const middle = (from.x + x) / 2;
      return `C${middle},${from.y} ${middle},${y} ${x},${y}`;
    })
    .join("");
}
