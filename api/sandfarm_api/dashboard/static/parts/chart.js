// A line chart over time. The legend shows the values under the pointer, or else the latest.

import { clock } from "./format.js";
import { html, useState } from "./view.js";

const [WIDTH, HEIGHT] = [1000, 100];

/** A round top for the axis, whose half is a whole number too. */
function ceiling(value) {
  const magnitude = 10 ** Math.max(0, Math.ceil(Math.log10(value)) - 1);
  return [2, 4, 6, 8, 10, 20].map((step) => step * magnitude).find((top) => top >= value);
}

/** A level holds until its next sample. A measurement is a dot, joined to the next. */
function marks(points, isLevel) {
  if (!points.length) return null;
  const [[firstX, firstY], ...rest] = points;
  const line = `M${firstX},${firstY}${rest.map(([x, y]) => (isLevel ? `H${x}V${y}` : `L${x},${y}`)).join("")}`;
  return html`<path d=${line} />${isLevel
    ? html`<path class="area" d="${line}V${HEIGHT}H${firstX}Z" />`
    : html`<path class="dots" d=${points.map(([x, y]) => `M${x},${y}h0`).join("")} />`}`;
}

/** `series` maps each name in the legend to a field of the samples, which have a `time`. `top` fixes the axis. */
export function Chart({ title, series, samples: all, start, end, format, top, least = 1, isLevel = true, empty = "No samples yet" }) {
  const [pointedAt, point] = useState(null);
  const fields = Object.values(series);
  const samples = all.filter((one) => one[fields[0]] != null && (isLevel || one.time >= start));
  top ??= ceiling(Math.max(least, ...samples.flatMap((sample) => fields.map((field) => sample[field]))));
  const place = (field) => (sample) => [
    Math.max(0, (WIDTH * (sample.time - start)) / (end - start)).toFixed(1),
    (HEIGHT * (1 - Math.min(1, sample[field] / top))).toFixed(1),
  ];
  const shown = samples.findLast((one) => pointedAt === null || one.time <= start + (end - start) * pointedAt);
  function follow({ clientX, currentTarget }) {
    const { left, width } = currentTarget.getBoundingClientRect();
    point((clientX - left) / width);
  }
  return html`<section class="card">
    <div class="toolbar">
      <h2>${title}</h2>
      <div class="legend">${Object.entries(series).map(([name, field], at) =>
        html`<span class="series-${at}">${name}<b>${shown ? format(shown[field]) : "–"}</b></span>`)}</div>
    </div>
    <div class="chart">
      <div class="y-axis">${[top, top / 2, 0].map((value) => html`<span>${format(value)}</span>`)}</div>
      <div class="plot" onPointerMove=${follow} onPointerLeave=${() => point(null)}>
        <svg viewBox="0 0 ${WIDTH} ${HEIGHT}" preserveAspectRatio="none" role="img" aria-label=${title}>
          <path class="grid" d=${[0, HEIGHT / 2, HEIGHT].map((y) => `M0,${y}H${WIDTH}`).join("")} />
          ${fields.map((field, at) => html`<g class="series-${at}">${marks(samples.map(place(field)), isLevel)}</g>`).reverse()}
        </svg>
        ${!samples.length && html`<p>${empty}</p>`}
      </div>
      <div class="x-axis">${[start, (start + end) / 2, end].map((time) => html`<span>${clock(time)}</span>`)}</div>
    </div>
  </section>`;
}
