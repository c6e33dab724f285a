// Values as people read them.

import { path, session } from "./api.js";
import { html } from "./view.js";

export const number = (value) => value.toLocaleString("en");
export const percent = (share) => `${(100 * share).toFixed(1)}%`;
export const spaced = (name) => name.replaceAll("_", " ");
export const capitalized = (text) => text[0].toUpperCase() + text.slice(1);
export const clock = (time) => new Date(time).toLocaleTimeString([], { hourCycle: "h23" });
export const muted = (text) => html`<span class="muted">${text}</span>`;
export const code = (text) => text && html`<code>${text}</code>`;
export const link = (section, id, text = code(id)) => id && html`<a href=${path`#${section}/${id}`}>${text}</a>`;
export const templateLink = (name) => link("templates", name, name);
export const hostLink = (id) => (session.isOperator ? link("hosts", id, id) : id);

export function bytes(count) {
  const power = Math.min(4, Math.floor(Math.log2(count || 1) / 10));
  return `${+(count / 1024 ** power).toFixed(1)} ${["B", "KiB", "MiB", "GiB", "TiB"][Math.max(0, power)]}`;
}

export const size = (mib) => bytes(mib * 2 ** 20);
export const shape = (record) => record.cpus && `${record.cpus} CPU · ${size(record.memory_mib)}`;

export function duration(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 60_000) return `${+(ms / 1000).toFixed(1)} s`;
  return ms < 3_600_000 ? `${+(ms / 60_000).toFixed(1)} min` : `${+(ms / 3_600_000).toFixed(1)} h`;
}

/** Until now, if it has not ended. */
export const lengthMs = (start, end) => Math.max(0, (end ? Date.parse(end) : session.now()) - Date.parse(start));
export const took = (start, end) => start && duration(lengthMs(start, end));

export function moment(time) {
  if (!time) return null;
  const date = new Date(time);
  const day = date.toDateString() === new Date().toDateString() ? "" : `${date.toLocaleDateString()} `;
  return html`<time datetime=${time} title=${time}>${day}${clock(date)}</time>`;
}

const TONES = {
  good: ["ok", "passed", "succeeded", "allowed", "ready"],
  busy: ["running"],
  waiting: ["queued", "starting", "stopping", "draining", "saving", "partly_judged"],
  asleep: ["paused", "suspended"],
  bad: ["failed", "failing", "error", "timeout", "out_of_memory", "compile_error", "no_result", "not_judged", "refused",
    "silent", "cordoned", "low_disk", "crashed", "guest_fault", "host_lost", "no_capacity", "start_failed"],
};

export function badge(state, text = spaced(state)) {
  const tone = Object.keys(TONES).find((name) => TONES[name].includes(state)) ?? "plain";
  return html`<span class="badge ${tone}">${text}</span>`;
}

export function chips(texts) {
  return texts.length ? texts.map((text) => html`<span class="chip">${text}</span>`) : null;
}

export const labels = (record) => chips(Object.entries(record.labels).map((pair) => pair.join("=")));

export function mounts({ volumes }) {
  const items = Object.entries(volumes).map(([at, mount]) =>
    html`<div>${link("volumes", mount.volume_id, mount.volume)} at ${code(at)}${mount.read_only && ", read-only"}</div>`);
  return items.length ? items : null;
}

export function meter(part, whole, format = number) {
  const width = `${whole ? Math.min(100, (100 * part) / whole) : 0}%`;
  return html`<div class="meter"><span>${format(part)} of ${format(whole)}</span><div><i style=${{ width }} /></div></div>`;
}
