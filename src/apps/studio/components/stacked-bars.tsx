import "./stacked-bars.css";
/** One bar: a value for each series. One that `isMarked` has a dashed line before it. */
export interface Bar {
  label: string;
  values: number[];
  isMarked?: boolean;
}

const [WIDTH, HEIGHT, MAX_BAR_WIDTH, MAX_TITLES] = [1000, 100, 250, 200];

/** Bars of stacked series. Each series is one path, so a thousand bars cost no more elements than ten. */
export function StackedBars({
  title,
  series,
  bars,
  format,
  mark,
}: {
  title: string;
  series: string[];
  bars: Bar[];
  format(value: number): string;
  mark?: string;
}) {
  const sum = (values: number[]) => values.reduce((total, value) => total + value, 0);
  const top = bars.reduce((most, { values }) => Math.max(most, sum(values)), Number.MIN_VALUE);
  const step = Math.min(MAX_BAR_WIDTH, WIDTH / bars.length);
  const gap = step > 6 ? step / 6 : 0;
  const pathOf = (at: number) =>
    bars
      .map(
        ({ values }, index) =>
          `M${index * step + gap / 2},${HEIGHT * (1 - sum(values.slice(0, at)) / top)}v${(-HEIGHT * (values[at] ?? 0)) / top}h${step - gap}v${(HEIGHT * (values[at] ?? 0)) / top}z`,
      )
      .join("");
  const marks = bars.flatMap(({ isMarked }, index) => (isMarked ? `M${index * step},0v${HEIGHT}` : [])).join("");
  const describe = ({ label, values }: Bar) =>
    `${label}: ${values.flatMap((value, at) => (value > 0 ? `${series[at]} ${format(value)}` : [])).join(", ") || "nothing"}`;

  return (
    <figure class="card plot">
      <figcaption>
        <h2>{title}</h2>
        <ul class="legend">
          {series.map(
            (name, at) =>
              bars.some(({ values }) => values[at]) && (
                <li key={name}>
                  <i class={`series-${at}`} />
                  {name}
                </li>
              ),
          )}
          {marks && (
            <li>
              <i class="mark" />
              {mark}
            </li>
          )}
        </ul>
      </figcaption>
      <div class="scale soft">
        <span>{format(top)}</span>
        <span>0</span>
      </div>
      <svg
        viewBox={`0 0 ${WIDTH} ${HEIGHT}`}
        preserveAspectRatio="none"
        role="img"
        aria-label={`${title}. The highest is ${format(top)}.`}
      >
        <path class="grid" d={`M0,0h${WIDTH}M0,${HEIGHT / 2}h${WIDTH}M0,${HEIGHT}h${WIDTH}`} />
        {series.map((name, at) => (
          <path key={name} class={`series-${at}`} d={pathOf(at)} />
        ))}
        <path class="mark" d={marks} />
        {bars.length <= MAX_TITLES &&
          bars.map((bar, index) => (
            <rect key={index} x={index * step} width={step} height={HEIGHT}>
              <title>{describe(bar)}</title>
            </rect>
          ))}
      </svg>
      <div
        class="ends soft"
        style={{ width: `${(100 * step * bars.length) / WIDTH}%`, paddingInline: `${(50 * gap) / WIDTH}%` }}
      >
        <span>{bars[0]?.label}</span>
        <span>{bars.length > 1 && bars.at(-1)?.label}</span>
      </div>
    </figure>
  );
}
