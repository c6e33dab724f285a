// A line chart over time. The legend shows the values under the pointer, or else the latest.

import { card, clock, el, fill } from "./dom.js";

const [WIDTH, HEIGHT] = [1000, 100];

function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

/** A round top for the axis, whose half is a whole number too. */
function ceiling(value) {
  const magnitude = 10 ** Math.max(0, Math.ceil(Math.log10(value)) - 1);
  return [2, 4, 6, 8, 10, 20].map((step) => step * magnitude).find((top) => top >= value);
}

/** A level holds until its next sample. A measurement is a dot, joined to the next. */
function marks(points, isLevel) {
  if (!points.length) return [];
  const [[firstX, firstY], ...rest] = points;
  const line = `M${firstX},${firstY}${rest.map(([x, y]) => (isLevel ? `H${x}V${y}` : `L${x},${y}`)).join("")}`;
  const extra = isLevel
    ? svg("path", { class: "area", d: `${line}V${HEIGHT}H${firstX}Z` })
    : svg("path", { class: "dots", d: points.map(([x, y]) => `M${x},${y}h0`).join("") });
  return [svg("path", { d: line }), extra];
}

/** `series` maps each name in the legend to a field of the samples. */
export function chart(title, series, { format, least = 1, isLevel = true, emptyText = "No samples yet" }) {
  const [legend, plot, yAxis, xAxis] = ["legend", "plot", "y-axis", "x-axis"].map((name) => el(`div.${name}`));
  const fields = Object.values(series);
  let [samples, start, end] = [[], 0, 1];

  function describe(time) {
    const sample = samples.findLast((one) => one.time <= time);
    const entry = ([name, field], index) =>
      el(`span.series-${index}`, null, name, el("b", null, sample ? format(sample[field]) : "–"));
    fill(legend, Object.entries(series).map(entry));
  }
  plot.onpointermove = ({ clientX }) => {
    const { left, width } = plot.getBoundingClientRect();
    describe(start + ((end - start) * (clientX - left)) / width);
  };
  plot.onpointerleave = () => describe(end);

  return {
    node: card(title, legend, el("div.chart", null, yAxis, plot, xAxis)),
    show(all, from, to) {
      [samples, start, end] = [all.filter((one) => one[fields[0]] != null && (isLevel || one.time >= from)), from, to];
      const top = ceiling(Math.max(least, ...samples.flatMap((sample) => fields.map((field) => sample[field]))));
      const place = (field) => (sample) => [
        Math.max(0, (WIDTH * (sample.time - start)) / (end - start)).toFixed(1),
        (HEIGHT * (1 - sample[field] / top)).toFixed(1),
      ];
      const lines = fields.map((field, n) => svg("g", { class: `series-${n}` }, ...marks(samples.map(place(field)), isLevel)));
      const grid = svg("path", { class: "grid", d: [0, HEIGHT / 2, HEIGHT].map((y) => `M0,${y}H${WIDTH}`).join("") });
      const frame = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": title };
      fill(plot, svg("svg", frame, grid, ...lines.reverse()), !samples.length && el("p", null, emptyText));
      fill(yAxis, [top, top / 2, 0].map((value) => el("span", null, format(value))));
      fill(xAxis, [start, (start + end) / 2, end].map((time) => el("span", null, clock(time))));
      if (!plot.matches(":hover")) describe(end);
    },
  };
}
