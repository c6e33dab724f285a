import { get, session } from "../../parts/api.js";
import { Chart } from "../../parts/chart.js";
import { bytes } from "../../parts/format.js";
import { Card, Empty } from "../../parts/layout.js";
import { Loaded, useLive } from "../../parts/live.js";
import { html } from "../../parts/view.js";

const LEAST_SPAN_MS = 60_000;

export function Usage({ sandbox, route }) {
  return html`<${Loaded} live=${useLive(() => get(`${route}/metrics`))}>${({ data }) => {
    if (!data.length) return html`<${Card}><${Empty}>Its usage is sampled every few seconds while it runs. There is no sample.<//><//>`;
    const samples = data.toReversed().map((sample) => ({ ...sample, time: Date.parse(sample.sampled_at) }));
    const [latest, end] = [data[0], sandbox.state === "running" ? session.now() : samples.at(-1).time];
    const span = { samples, start: Math.min(samples[0].time, end - LEAST_SPAN_MS), end, isLevel: false, format: bytes };
    return html`<div class="charts">
      <${Chart} ...${span} title="CPU" series=${{ Used: "cpu_percent" }} top=${100} format=${(value) => `${Math.round(value)}%`} />
      <${Chart} ...${span} title="Memory" series=${{ Used: "memory_used_bytes", Cache: "memory_cache_bytes" }} top=${latest.memory_total_bytes} />
      <${Chart} ...${span} title="Disk" series=${{ Used: "disk_used_bytes" }} top=${latest.disk_total_bytes} />
    </div>`;
  }}<//>`;
}
