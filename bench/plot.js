const [LEFT, WIDTH, ROW, TOP] = [170, 520, 34, 58];
const SHADES = { own: ["#8fd0c6", "#0f766e"], other: ["#cdd2d9", "#667085"] };

/** Two series of figures by label, as an SVG of bars on one logarithmic axis. Labels that match `own` stand out. */
export function barChart(title, series, own) {
  const [names, figures] = [Object.keys(series), Object.values(series)];
  const labels = Object.keys(figures[1]).sort((a, b) => figures[1][a] - figures[1][b]);
  const [least, most] = [Math.min, Math.max].map((pick) => pick(...figures.flatMap(Object.values)));
  const text = (x, y, words, more = "") => `<text x="${x}" y="${y}" ${more}>${words}</text>`;
  const box = (x, y, width, fill) => `<rect x="${x}" y="${y}" width="${width.toFixed(1)}" height="12" fill="${fill}"/>`;
  const legend = names.map(
    (name, n) => box(LEFT + 170 * n, 32, 12, SHADES.other[n]) + text(LEFT + 170 * n + 18, 42, name),
  );
  const rows = labels.map((label, row) => {
    const [y, isOwn] = [TOP + ROW * row, own.test(label)];
    const bars = figures.map(({ [label]: value }, n) => {
      const width = 4 + (WIDTH * Math.log(value / least)) / Math.log(most / least);
      const figure = text(Math.round(LEFT + width + 5), y + 13 * n + 10, value.toFixed(2), 'font-size="11"');
      return box(LEFT, y + 13 * n, width, SHADES[isOwn ? "own" : "other"][n]) + figure;
    });
    return text(LEFT - 10, y + 17, label, `text-anchor="end" font-weight="${isOwn ? 700 : 400}"`) + bars.join("");
  });
  const size = `width="${LEFT + WIDTH + 60}" height="${TOP + ROW * labels.length + 6}"`;
  return `<svg xmlns="http://www.w3.org/2000/svg" ${size} font-family="sans-serif" font-size="13" fill="#1d2430">
<title>${title}</title><rect width="100%" height="100%" fill="#fff"/>${text(LEFT, 20, title, 'font-weight="700"')}
${[...legend, ...rows].join("\n")}
</svg>
`;
}
