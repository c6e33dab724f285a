import { get } from "./api.js";
import { chart } from "./chart.js";
import { card, choice, code, duration, el, fill, heading, meter, muted, number, size, table } from "./dom.js";
import { OPERATION_COLUMNS } from "./operations.js";

const SPANS_S = { "Last 5 minutes": 300, "Last 15 minutes": 900, "Last hour": 3600 };

const tile = (title, value, detail) => el("section.card.tile", null, el("h2", null, title), el("strong", null, value), detail);

function tiles({ sandboxes, jobs, evaluations, operations, capacity }) {
  const asleep = sandboxes.paused + sandboxes.suspended;
  const reserved = (title, part, whole, format) =>
    tile(title, whole ? `${Math.round((100 * part) / whole)}%` : "–", meter(part, whole, `${format(part)} of ${format(whole)}`));
  return [
    tile("Running sandboxes", number(sandboxes.running), muted(`${number(sandboxes.queued)} queued · ${number(asleep)} asleep`)),
    tile("Running jobs", number(jobs.running), muted(`${number(jobs.queued)} queued · ${number(jobs.succeeded)} done`)),
    tile("Open operations", number(operations.queued + operations.running), muted(`${number(operations.failed)} failed in all`)),
    ...(capacity
      ? [
          tile("Ready hosts", number(capacity.hosts), muted(`${capacity.silent_hosts} silent · ${capacity.draining_hosts} draining`)),
          reserved("CPUs reserved", capacity.reserved_cpus, capacity.cpus, number),
          reserved("Memory reserved", capacity.reserved_memory_mib, capacity.memory_mib, size),
        ]
      : [tile("Running evaluations", number(evaluations.running), muted(`${number(evaluations.succeeded)} done`))]),
  ];
}

function warnings({ has_scheduler, capacity }) {
  return [
    !has_scheduler && el("p.banner", null, "No scheduler is in charge. Queues, lifetimes and these charts stand still."),
    capacity?.hosts === 0 && el("p.banner", null, "No host can be given work. Start one with ", code("sandfarm serve worker"), "."),
  ];
}

/** The charts end at what the tiles show. Only samples count the shards of evaluations among the tasks. */
function present({ sandboxes, jobs, builds, capacity }, latest) {
  const percent = (part, whole) => (whole ? (100 * part) / whole : null);
  return {
    running_sandboxes: sandboxes.running,
    queued_sandboxes: sandboxes.queued,
    running_tasks: latest?.running_tasks ?? jobs.running + builds.running,
    queued_tasks: latest?.queued_tasks ?? jobs.queued + builds.queued,
    cpu_percent: percent(capacity?.reserved_cpus, capacity?.cpus),
    memory_percent: percent(capacity?.reserved_memory_mib, capacity?.memory_mib),
  };
}

export function overview(page) {
  const span = choice("Time span", SPANS_S, page.refresh);
  const percent = { format: (value) => `${Math.round(value)}%`, least: 100 };
  const latency = { format: duration, least: 100, isLevel: false, emptyText: "No sandbox was created in this time" };
  const charts = [
    page.isOperator && chart("Capacity reserved", { Memory: "memory_percent", CPU: "cpu_percent" }, percent),
    chart("Running", { Sandboxes: "running_sandboxes", Tasks: "running_tasks" }, { format: number }),
    chart("Queue", { Sandboxes: "queued_sandboxes", Tasks: "queued_tasks" }, { format: number }),
    chart("Time to create", { Median: "create_p50_ms", "95th percentile": "create_p95_ms" }, latency),
  ].filter(Boolean);
  const [banners, numbers] = [el("div"), el("div.tiles")];
  const latest = table(OPERATION_COLUMNS, "Nothing has happened yet. Try: sandfarm run -- echo hello");
  return {
    nodes: [
      heading(page.isOperator ? "Fleet overview" : "Project overview", span),
      banners,
      numbers,
      el("div.charts", null, charts.map((one) => one.node)),
      card("Latest operations in this project", latest.node),
    ],
    async refresh() {
      const [stats, operations] = await Promise.all([get("stats", { history: span.value }), get("operations", { limit: 5 })]);
      const now = Date.parse(stats.read_at);
      const samples = stats.history.map((sample) => ({ ...sample, time: Date.parse(sample.sampled_at) }));
      samples.push({ ...present(stats, samples.at(-1)), time: now });
      for (const one of charts) one.show(samples, now - span.value * 1000, now);
      fill(banners, warnings(stats));
      fill(numbers, tiles(stats));
      latest.show(operations.data);
    },
  };
}
