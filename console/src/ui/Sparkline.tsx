const WIDTH = 90;
const HEIGHT = 20;

export function Sparkline({ values }: { values: number[] }) {
  if (values.length < 2 || !values.some(Boolean)) return null;
  const top = Math.max(...values);
  const points = values
    .map((value, at) => `${(at / (values.length - 1)) * WIDTH},${(1 - value / top) * HEIGHT}`)
    .join(" ");
  return (
    <svg class="sparkline" width={WIDTH} height={HEIGHT} aria-hidden="true">
      <polygon points={`0,${HEIGHT} ${points} ${WIDTH},${HEIGHT}`} />
      <polyline points={points} />
    </svg>
  );
}
