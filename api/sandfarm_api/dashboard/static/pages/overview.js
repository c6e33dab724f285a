import { get, session } from "../parts/api.js";
import { Chart } from "../parts/chart.js";
import { code, duration, meter, muted, number, size } from "../parts/format.js";
import { Banner, Card, Heading, Tile, without } from "../parts/layout.js";
import { Loaded, useLive } from "../parts/live.js";
import { Choice, isHeld, search, Table } from "../parts/table.js";
import { html, useRef } from "../parts/view.js";
import { DOUBTFUL, EVALUATION_COLUMNS } from "./evaluations.js";
import { JOB_COLUMNS, WENT_WRONG } from "./jobs.js";
import { OPERATION_COLUMNS } from "./operations.js";

const DEFAULT_SPAN_S = 300;
const SPANS = [["900", "Last 15 minutes"], ["3600", "Last hour"]];
const SHOWN = 5;

const sum = (counts, names) => names.reduce((total, name) => total + counts[name], 0);
const percent = (part, whole) => (whole ? (100 * part) / whole : null);

function Tiles({ stats: { sandboxes, jobs, evaluations, capacity, job_outcomes: went, evaluation_outcomes: judged } }) {
  const [wrong, asleep] = [sum(went, WENT_WRONG), sum(sandboxes, ["paused", "suspended"])];
  const reserved = (title, part, whole, format) =>
    html`<${Tile} title=${title} value=${whole ? `${Math.round(percent(part, whole))}%` : "–"}>${meter(part, whole, format)}<//>`;
  return html`<div class="tiles">
    <${Tile} title="Running sandboxes" href="#sandboxes" value=${number(sandboxes.running)}>
      ${muted(`${number(sandboxes.queued)} queued · ${number(asleep)} asleep`)}<//>
    <${Tile} title="Running jobs" href="#jobs" value=${number(jobs.running)}>${muted(`${number(jobs.queued)} queued`)}<//>
    <${Tile} title="Failed jobs" href="#jobs?show=failed" value=${number(wrong)}>
      ${muted(`of ${number(wrong + went.ok + went.canceled)} in all`)}<//>
    <${Tile} title="Running evaluations" href="#evaluations" value=${number(evaluations.running)}>
      ${muted(`${number(evaluations.queued)} queued · ${number(sum(judged, DOUBTFUL))}\u00a0incomplete`)}<//>
    ${capacity && html`
      <${Tile} title="Ready hosts" href="#hosts" value=${number(capacity.hosts)} isBad=${!capacity.hosts}>
        ${muted(`${capacity.silent_hosts} silent · ${capacity.draining_hosts} drained`)}<//>
      ${reserved("Memory reserved", capacity.reserved_memory_mib, capacity.memory_mib, size)}`}
  </div>`;
}

function adviceWithoutHosts({ draining_hosts: drained, barred_hosts: barred, silent_hosts: silent }) {
  const hosts = html`<a href="#hosts">Hosts</a>`;
  if (drained) return html`${barred + silent ? "Some are" : "All are"} drained or draining. Resume one under ${hosts}.`;
  if (barred) return html`They are cordoned, low on disk or stopping. See ${hosts}.`;
  if (silent) return html`Their workers have stopped answering. See ${hosts}.`;
  return html`Start one with ${code("sandfarm serve worker")}.`;
}

/** The charts end at what the tiles show. Only samples count the shards of evaluations among the tasks. */
function present({ sandboxes, jobs, builds, capacity }, latest) {
  return {
    running_sandboxes: sandboxes.running,
    queued_sandboxes: sandboxes.queued,
    running_tasks: latest?.running_tasks ?? jobs.running + builds.running,
    queued_tasks: latest?.queued_tasks ?? jobs.queued + builds.queued,
    cpu_percent: percent(capacity?.reserved_cpus, capacity?.cpus),
    memory_percent: percent(capacity?.reserved_memory_mib, capacity?.memory_mib),
  };
}

function Charts({ stats, spanS }) {
  const end = Date.parse(stats.read_at);
  const samples = stats.history.map((sample) => ({ ...sample, time: Date.parse(sample.sampled_at) }));
  samples.push({ ...present(stats, samples.at(-1)), time: end });
  const span = { samples, start: end - spanS * 1000, end, format: number };
  return html`<div class="charts">
    ${stats.capacity && html`<${Chart} ...${span} title="Capacity reserved" top=${100}
      series=${{ Memory: "memory_percent", CPU: "cpu_percent" }} format=${(value) => `${Math.round(value)}%`} />`}
    <${Chart} ...${span} title="Running" series=${{ Sandboxes: "running_sandboxes", Tasks: "running_tasks" }} />
    <${Chart} ...${span} title="Queue" series=${{ Sandboxes: "queued_sandboxes", Tasks: "queued_tasks" }} />
    <${Chart} ...${span} title="Time to create" series=${{ Median: "create_p50_ms", "95th percentile": "create_p95_ms" }}
      format=${duration} least=${100} isLevel=${false} empty="No sandbox was created in this time" />
  </div>`;
}

/** Of the project's latest thousand or so. Without `empty`, the card is there only if there are any. */
function Latest({ title, route, query, more, empty, columns }) {
  const [live, isShown] = [useLive((context) => search(route, { ...query, limit: SHOWN }, context, 1)), useRef()];
  if (!isHeld()) isShown.current = empty || live.error || live.value?.data.length;
  if (!isShown.current) return null;
  return html`<${Card} title=${title} tools=${html`<a href=${more} aria-label="See all: ${title}">See all</a>`}>
    <${Loaded} live=${live}>${({ data }) => html`<${Table} columns=${columns} records=${data} empty=${empty} />`}<//>
  <//>`;
}

export function Overview({ query }) {
  const spanS = query.span || DEFAULT_SPAN_S;
  const live = useLive(() => get("stats", { history: spanS }), spanS);
  const here = session.isOperator ? ` in ${session.project}` : "";
  const evaluationColumns = without(EVALUATION_COLUMNS, "Format");
  return html`
    <${Heading} title=${session.isOperator ? "Fleet overview" : "Project overview"}>
      <${Choice} name="span" label="Time span" any="Last 5 minutes" options=${SPANS} />
    <//>
    <${Loaded} live=${live}>${(stats) => html`
      ${!stats.has_scheduler && html`<${Banner}>No scheduler is in charge. Queues, lifetimes and these charts stand still.<//>`}
      ${stats.capacity?.hosts === 0 && html`<${Banner}>No host can be given work. ${adviceWithoutHosts(stats.capacity)}<//>`}
      <${Tiles} stats=${stats} />
      <${Charts} stats=${stats} spanS=${spanS} />`}<//>
    <${Latest} title="Jobs that failed lately${here}" route="jobs" query=${{ outcome: WENT_WRONG }}
      more="#jobs?show=failed" columns=${JOB_COLUMNS} />
    <${Latest} title="Evaluations that wait or run${here}" route="evaluations" query=${{ state: ["queued", "running"] }}
      more="#evaluations?show=open" columns=${evaluationColumns} />
    <${Latest} title="Incomplete evaluations${here}" route="evaluations" query=${{ outcome: DOUBTFUL }}
      more="#evaluations?show=incomplete" columns=${evaluationColumns} />
    <${Latest} title="Latest operations${here}" route="operations" more="#operations" columns=${OPERATION_COLUMNS}
      empty=${html`Nothing has happened to a sandbox yet. Try ${code("sandfarm run -- echo hello")}`} />`;
}
