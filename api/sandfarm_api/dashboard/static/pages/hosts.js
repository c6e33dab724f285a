import { Action } from "../parts/actions.js";
import { call, get, path, session } from "../parts/api.js";
import { badge, code, link, meter, moment, number, size } from "../parts/format.js";
import { Banner, Card, Facts, Heading, Title, without } from "../parts/layout.js";
import { Loaded, useLive } from "../parts/live.js";
import { Record } from "../parts/record.js";
import { goAfter } from "../parts/route.js";
import { Table } from "../parts/table.js";
import { html } from "../parts/view.js";

const MOVES_SHOWN = 200;

const status = (host) => badge(host.is_silent ? "silent" : host.state);

const MOVE_COLUMNS = {
  Sandbox: ({ id, project }) => (project === session.project ? link("sandboxes", id) : code(id)),
  Project: ({ project }) => link("projects", project, project),
  "After a drain": (move) => move.outcome,
};

const moves = ({ sandboxes }) => html`
  <${Table} columns=${MOVE_COLUMNS} records=${sandboxes.slice(0, MOVES_SHOWN)} empty="It holds no sandboxes." />
  ${sandboxes.length > MOVES_SHOWN && html`<p class="empty">And ${number(sandboxes.length - MOVES_SHOWN)} more.</p>`}`;

function consequences(plan) {
  const losses = plan.sandboxes.filter((move) => move.loses_processes).length;
  return html`
    ${losses > 0 && html`<${Banner}>${losses === 1 ? "One sandbox keeps" : `${number(losses)} sandboxes keep`} only the disk: running processes end.<//>`}
    <p>The host gets no new work. Jobs, builds and shards that finish there first: ${number(plan.tasks)}.</p>
    ${moves(plan)}`;
}

function actions(host) {
  const route = path`hosts/${host.id}`;
  const isDrained = host.state === "draining" || host.state === "drained";
  return html`<div class="buttons">
    ${(isDrained || host.state === "cordoned") && html`<${Action} label="Resume" run=${() => call("POST", `${route}/resume`)} />`}
    ${!isDrained && html`<${Action} label="Drain" verb="Drain this host" title=${html`Drain ${code(host.id)}?`}
      preview=${() => get(`${route}/drain`).then(consequences)} run=${() => call("POST", `${route}/drain`)} />`}
    ${host.is_silent && html`<${Action} danger label="Give up" title=${html`Give ${code(host.id)} up?`}
      run=${() => goAfter(call("DELETE", route), () => "#hosts")}>
      <p>Its sandboxes are lost, unless they have a checkpoint. Its jobs run again elsewhere.</p>
    <//>`}
  </div>`;
}

const COLUMNS = {
  Host: (host) => link("hosts", host.id),
  State: status,
  Isolation: (host) => host.isolation,
  "CPUs reserved": (host) => meter(host.reserved_cpus, host.cpu_capacity),
  "Memory reserved": (host) => meter(host.reserved_memory_mib, host.memory_capacity_mib, size),
  "Free disk": (host) => host.disk_free_mib !== null && size(host.disk_free_mib),
  "Warm machines": (host) => host.warm_machines,
  Actions: actions,
};

const KIND_COLUMNS = {
  Kind: (kind) => code(kind.id.slice(0, 8)),
  Kernel: (kind) => kind.kernel,
  CPU: (kind) => kind.cpu,
  Firecracker: (kind) => kind.firecracker,
  Hosts: (kind) => kind.hosts,
  Suspended: (kind) => kind.suspended,
  Snapshots: (kind) => kind.snapshots,
  Checkpoints: (kind) => kind.checkpoints,
};

const isStranded = (kind) => !kind.hosts && kind.suspended + kind.snapshots + kind.checkpoints > 0;

function Kinds() {
  const kinds = useLive(() => get("host-kinds")).value?.data ?? [];
  const countedAt = kinds[0]?.counted_at;
  return kinds.length > 0 && html`
    ${kinds.filter(isStranded).map((kind) => html`<${Banner} key=${kind.id}>Some saves can start only from their disks,
      since no host can load their memory. List them with ${code(`sandfarm host saves ${kind.id}`)}<//>`)}
    <${Card} title="Saved memory, by kind of host" tools=${countedAt && html`<span class="muted">Counted ${moment(countedAt)}</span>`}>
      <${Table} columns=${KIND_COLUMNS} records=${kinds} />
    <//>`;
}

export function Hosts() {
  return html`<${Heading} title="Hosts" /><${Loaded} live=${useLive(() => get("hosts"))}>${({ data }) => html`
    <${Card}><${Table} columns=${COLUMNS} records=${data} empty=${html`No hosts. Start one with ${code("sandfarm serve worker")}`} /><//>
    <${Kinds} />`}<//>`;
}

function Tenants({ route }) {
  return html`<${Loaded} live=${useLive(() => get(`${route}/drain`))}>${(plan) => html`
    <${Card} title="Sandboxes" tools=${html`<span class="muted">Jobs, builds and shards here: ${number(plan.tasks)}</span>`}>${moves(plan)}<//>`}<//>`;
}

const FACTS = {
  ...without(COLUMNS, "Host", "State", "Actions"),
  Kind: (host) => host.kind && code(host.kind.slice(0, 8)),
  "Last heard": (host) => moment(host.seen_at),
};

export const Host = () => html`<${Record}>${(host, route) => html`
  <${Title} noun="Host" name=${host.id} status=${status(host)}>${actions(host)}<//>
  ${host.cordoned_until && html`<${Banner}>It gets no work until ${moment(host.cordoned_until)}: ${host.cordon_cause}<//>`}
  <${Facts} facts=${FACTS} of=${host} />
  <${Tenants} route=${route} />`}<//>`;
