import { useState } from "preact/hooks";
import { type Api, get, pipelinePath } from "../api";
import { bytes, compact, duration, percent } from "../format";
import { usePolled } from "../hooks";
import { Chart } from "../ui/Chart";
import { Empty, Loaded } from "../ui/notices";
import { Card, Choice } from "../ui/parts";

const SPANS = { "15 min": 900, "3 h": 3 * 3600, "24 h": 86_400 };

export function Charts({ name }: { name: string }) {
  const [span, setSpan] = useState<keyof typeof SPANS>("15 min");
  const spans = Object.keys(SPANS) as (typeof span)[];
  const path = `${pipelinePath(name)}/trend?seconds=${SPANS[span]}`;
  const trend = usePolled(path, (signal) => get<Api["Series"]>(path, signal));
  return (
    <Card
      title="Over time"
      tools={<Choice label="Span" options={spans} value={span} onChange={setSpan} />}
    >
      <Loaded from={trend}>
        {({ time, ...series }) =>
          time.length < 2 ? (
            <Empty title="No samples yet">One is taken every two seconds.</Empty>
          ) : (
            <div class="charts">
              <Chart
                title="Rows a second"
                time={time}
                format={compact}
                lines={{
                  read: series.rows_read_per_second,
                  written: series.rows_written_per_second,
                  rejected: series.rejects_per_second,
                }}
              />
              <Chart
                title="Load"
                time={time}
                format={percent}
                lines={{ busy: series.busy, "back-pressure": series.back_pressured }}
              />
              <Chart
                title="Watermark lag"
                time={time}
                format={duration}
                lines={{ slowest: series.watermark_lag_seconds }}
              />
              <Chart
                title="State"
                time={time}
                format={bytes}
                lines={{ size: series.state_bytes }}
              />
            </div>
          )
        }
      </Loaded>
    </Card>
  );
}
