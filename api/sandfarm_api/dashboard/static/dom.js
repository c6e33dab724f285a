// The parts that pages are made of. A string always becomes a text node, never markup.

const present = (children) => children.flat().filter((child) => child != null && child !== false);

/** Make an element from `tag.class.class`. */
export function el(selector, properties, ...children) {
  const [tag, ...classes] = selector.split(".");
  const { style, ...rest } = properties ?? {};
  const node = Object.assign(document.createElement(tag), rest);
  node.classList.add(...classes);
  Object.assign(node.style, style);
  node.append(...present(children));
  return node;
}

/** Replace only the children that differ, so that a refresh leaves selection and focus alone. */
export function fill(parent, ...children) {
  const nodes = present(children);
  nodes.forEach((node, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(node);
    else if (!old.isEqualNode(node)) old.replaceWith(node);
  });
  while (parent.childNodes.length > nodes.length) parent.lastChild.remove();
}

const TONES = {
  good: ["succeeded", "allowed", "ready"],
  busy: ["running"],
  waiting: ["queued", "starting", "stopping", "draining"],
  asleep: ["paused", "suspended"],
  bad: ["failed", "refused", "silent", "cordoned", "low_disk"],
};

export function badge(state) {
  const tone = Object.keys(TONES).find((name) => TONES[name].includes(state)) ?? "plain";
  return el(`span.badge.${tone}`, null, state);
}

export const muted = (text) => el("span.muted", null, text);
export const code = (text) => el("code", null, text);
export const sandboxLink = (id) => el("a", { href: `#sandboxes/${id}` }, code(id));
export const number = (value) => value.toLocaleString("en");
export const size = (mib) => (mib < 1024 ? `${mib} MiB` : `${+(mib / 1024).toFixed(1)} GiB`);
export const shape = (record) => record.cpus && `${record.cpus} CPU · ${size(record.memory_mib)}`;
export const clock = (time) => new Date(time).toLocaleTimeString([], { hourCycle: "h23" });

export function duration(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 60_000) return `${+(ms / 1000).toFixed(1)} s`;
  return ms < 3_600_000 ? `${+(ms / 60_000).toFixed(1)} min` : `${+(ms / 3_600_000).toFixed(1)} h`;
}

export function moment(time) {
  if (!time) return null;
  const date = new Date(time);
  const day = date.toDateString() === new Date().toDateString() ? "" : `${date.toLocaleDateString()} `;
  return el("time", { title: time }, day + clock(date));
}

export function labels(pairs) {
  const chips = Object.entries(pairs).map((pair) => el("span.chip", { title: pair.join("=") }, pair.join("=")));
  return chips.length ? chips : null;
}

export function meter(part, whole, text) {
  const bar = el("i", { style: { width: `${whole ? Math.min(100, (100 * part) / whole) : 0}%` } });
  return el("div.meter", null, el("span", null, text), el("div", null, bar));
}

export const heading = (title, ...tools) => el("header", null, el("h1", null, title), ...tools);
export const card = (title, ...content) => el("section.card", null, title && el("h2", null, title), ...content);

/** A select from `{text: value}`. */
export function choice(label, options, onchange) {
  const items = Object.entries(options).map(([text, value]) => el("option", { value }, text));
  return el("select", { ariaLabel: label, onchange }, items);
}

export function filter(noun, values, onchange) {
  return choice(noun, { [`Any ${noun}`]: "", ...Object.fromEntries(values.map((value) => [value, value])) }, onchange);
}

/** A table from `{heading: record => cell}`. */
export function table(columns, emptyText) {
  const [body, empty] = [el("tbody"), el("p.empty", null, "Loading…")];
  const head = el("thead", null, el("tr", null, Object.keys(columns).map((name) => el("th", { scope: "col" }, name))));
  const row = (record) => el("tr", null, Object.values(columns).map((cell) => el("td", null, cell(record) ?? muted("–"))));
  return {
    node: el("div.table", null, el("table", null, head, body), empty),
    show(records) {
      fill(body, records.map(row));
      Object.assign(empty, { hidden: records.length > 0, textContent: emptyText });
    },
  };
}
