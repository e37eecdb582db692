import { useLayoutEffect, useRef, useState } from "preact/hooks";
import uPlot from "uplot";
import { moment, orNothing } from "../format";

const HEIGHT = 130;
// A canvas cannot follow the theme, so these suit both.
const COLOURS = ["#1a9bb8", "#d98a1f", "#dd5468"];
const AXIS: uPlot.Axis = {
  stroke: "#7d8794",
  font: "11px system-ui, sans-serif",
  grid: { stroke: "#7d879426", width: 1 },
  ticks: { show: false },
};

interface Props {
  title: string;
  time: number[];
  lines: Record<string, (number | null)[]>;
  format: (value: number) => string;
}

/** Its legend has the values under the pointer, or else the latest. */
export function Chart({ title, time, lines, format }: Props) {
  const holder = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot>(null);
  const [pointed, setPointed] = useState<number | null>();

  useLayoutEffect(() => {
    const element = holder.current!;
    const size = () => ({ width: element.clientWidth, height: HEIGHT });
    const options: uPlot.Options = {
      ...size(),
      padding: [8, 12, 0, 0],
      legend: { show: false },
      cursor: { y: false, drag: { x: false }, sync: { key: "time" } },
      tzDate: (seconds) => uPlot.tzDate(new Date(seconds * 1000), "Etc/UTC"),
      scales: {
        y: { range: (_, low, high) => [Math.min(low, 0), high > 0 ? high * 1.15 : 1] },
      },
      axes: [
        {
          ...AXIS,
          size: 24,
          space: 70,
          values: (_, ticks, _axis, _space, step) => clock(ticks, step),
        },
        { ...AXIS, size: 52, space: 28, values: (_, ticks) => ticks.map((tick) => format(tick)) },
      ],
      series: [
        {},
        ...Object.keys(lines).map((_, at) => ({
          stroke: COLOURS[at],
          fill: at ? undefined : `${COLOURS[at]}1a`,
          width: 1.5,
          points: { show: false },
        })),
      ],
      hooks: { setCursor: [({ cursor }) => setPointed(cursor.idx)] },
    };
    const chart = (plot.current = new uPlot(options, undefined, element));
    const observer = new ResizeObserver(() => chart.setSize(size()));
    observer.observe(element);
    return () => {
      observer.disconnect();
      chart.destroy();
    };
  }, []);
  useLayoutEffect(() => plot.current!.setData([time, ...Object.values(lines)]), [time]);

  const pointedTime = time[pointed ?? -1];
  return (
    <figure class="chart">
      <figcaption>
        <strong>{title}</strong>
        <span class="muted"> {pointedTime && moment(pointedTime * 1000).slice(11)}</span>
        <div class="legend">
          {Object.entries(lines).map(([label, values], at) => (
            <span style={{ "--colour": COLOURS[at] }}>
              <span class="muted">{label}</span> {orNothing(values.at(pointed ?? -1), format)}
            </span>
          ))}
        </div>
      </figcaption>
      <div ref={holder} />
    </figure>
  );
}

function clock(ticks: number[], stepSeconds: number) {
  return ticks.map((tick) => moment(tick * 1000).slice(11, stepSeconds < 60 ? 19 : 16));
}
