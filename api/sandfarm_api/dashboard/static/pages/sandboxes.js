import { Action, Field } from "../parts/actions.js";
import { call, get, operate, path, session } from "../parts/api.js";
import { badge, capitalized, code, hostLink, labels, link, moment, mounts, shape, size, templateLink } from "../parts/format.js";
import { Banner, Card, Facts, Heading, Tabs, Text, Title, without } from "../parts/layout.js";
import { Loaded, useLive } from "../parts/live.js";
import { Record } from "../parts/record.js";
import { goAfter } from "../parts/route.js";
import { Choice, List, Search } from "../parts/table.js";
import { html } from "../parts/view.js";
import { EgressLog } from "./egress.js";
import { OPERATION_COLUMNS } from "./operations.js";
import { Files } from "./sandbox/files.js";
import { inside, Ports, Processes } from "./sandbox/inside.js";
import { Saves } from "./sandbox/saves.js";
import { Terminal } from "./sandbox/terminal.js";
import { Usage } from "./sandbox/usage.js";

const STATES = ["queued", "starting", "running", "paused", "suspended", "stopping", "ended"];

const status = (sandbox) => badge(sandbox.state === "ended" ? sandbox.end_reason : sandbox.state);

export const SANDBOX_COLUMNS = {
  Sandbox: (sandbox) => link("sandboxes", sandbox.id),
  State: status,
  Template: (sandbox) => templateLink(sandbox.template),
  Size: shape,
  Host: (sandbox) => hostLink(sandbox.host),
  Created: (sandbox) => moment(sandbox.created_at),
  Labels: labels,
};

/** `source` names a template or a snapshot. Without one, it asks for a template. */
export function NewSandbox({ source }) {
  const create = (fields) =>
    goAfter(operate("POST", "sandboxes", { ...fields, ...source }, 1), (made) => path`#sandboxes/${made.sandbox_id}`);
  return html`<${Action} primary label="New sandbox" verb="Create" title=${!source && "Create a sandbox"} run=${create}>
    <${Field} label="Template" name="template" defaultValue="base" required />
  <//>`;
}

export function Sandboxes({ query: { state, search } }) {
  const states = state === "all" || (!state && search) ? STATES : state;
  return html`
    <${Heading} title="Sandboxes">
      <${Search} />
      <${Choice} name="state" any=${search ? "Any state" : "Not ended"} options=${[...STATES, ["all", "all, ended too"]]} />
      <${NewSandbox} />
    <//>
    <${Card}><${List} route="sandboxes" query=${{ state: states, search }} columns=${SANDBOX_COLUMNS}
      empty=${html`No sandboxes. Try ${code("sandfarm sandbox create")}`} /><//>`;
}

function Lifecycle({ sandbox, route }) {
  const { state, isolation } = sandbox;
  const begin = (verb, body) => operate("POST", `${route}/${verb}`, body);
  const hasLostWrites = state === "paused" && sandbox.notice?.code === "writes_lost";
  if (sandbox.end_reason) return null;
  return html`<div class="buttons">
    ${state === "running" && html`<${Action} label="Pause" run=${() => begin("pause")} />`}
    ${(state === "paused" || state === "suspended") && html`
      <${Action} primary label="Wake" title=${hasLostWrites && "Go on without the writes that were lost?"}
        run=${() => begin("wake", { accept_loss: hasLostWrites })}><p>${sandbox.notice?.message}</p><//>`}
    ${(state === "running" || state === "paused") && html`
      <${Action} label="Suspend" title="Suspend this sandbox?" run=${() => begin("suspend")}>
        <p>It moves to the object store. ${isolation === "container" ? "A container keeps only its disk, so its processes end." : "Its connections end."}</p>
      <//>`}
    ${sandbox.started_at && html`
      <${Action} label="Fork" run=${() => goAfter(begin("fork"), ({ forks }) => path`#sandboxes/${forks[0].id}`)} />
      <${Action} label="Extend" title="Set how much longer it lives" verb="Set"
        run=${({ minutes }) => call("PATCH", route, { lifetime: 60 * minutes, on_expiry: sandbox.on_expiry })}>
        <p>As things stand, it ${lifetime(sandbox)}. At the new time it will ${EXPIRY_WORDS[sandbox.on_expiry]}, even if it is in use.</p>
        <${Field} label="Minutes from now" name="minutes" type="number" min="1" defaultValue="60" required />
      <//>`}
    <${Action} danger label="Delete" verb="Delete the sandbox" title="Delete this sandbox?" run=${() => operate("DELETE", route)}>
      <p>Its processes end and its files are lost. Its snapshots and its volumes stay.</p>
    <//>
  </div>`;
}

const EXPIRY_WORDS = { end: "end", pause: "be paused", suspend: "be suspended", suspend_disk: "be suspended", keep: "go to sleep" };

function lifetime({ ended_at, expires_at, on_expiry, clock_stopped_at, lifetime: stated }) {
  if (ended_at || !expires_at) return ended_at && html`ended at ${moment(ended_at)}`;
  if (clock_stopped_at) return html`is kept until ${moment(expires_at)}`;
  return html`will ${EXPIRY_WORDS[on_expiry]} at ${moment(expires_at)}${!stated && ", unless it is used"}`;
}

const FACTS = {
  ...without(SANDBOX_COLUMNS, "Sandbox", "State"),
  Disk: (sandbox) => size(sandbox.disk_mib),
  Isolation: (sandbox) => sandbox.isolation,
  Lifetime: lifetime,
  "Made from": ({ origin }) => link(origin?.startsWith("snap") ? "snapshots" : "sandboxes", origin),
  Volumes: mounts,
};

const History = ({ sandbox }) => html`<${Card}>
  <${List} route="operations" query=${{ sandbox_id: sandbox.id, created_after: sandbox.created_at }}
    columns=${without(OPERATION_COLUMNS, "Sandbox")} empty="Its operations are no longer kept." />
<//>`;

function Network({ route }) {
  return html`
    <${Card} title="Policy"><${Loaded} live=${useLive(() => get(`${route}/network`))}>${({ network }) => html`
      <${Text} label="Policy">${network === "none" ? "none: nothing gets out" : JSON.stringify(network, null, 2)}<//>`}<//><//>
    <${EgressLog} route=${route} />`;
}

const TABS = {
  usage: Usage,
  terminal: Terminal,
  files: inside(Files, "files"),
  processes: inside(Processes, "processes"),
  ports: inside(Ports, "ports"),
  saves: Saves,
  network: Network,
  operations: History,
};

export const Sandbox = () => html`<${Record}>${(sandbox, route) => html`
  <${Title} noun="Sandbox" name=${sandbox.id} status=${status(sandbox)}><${Lifecycle} sandbox=${sandbox} route=${route} /><//>
  ${sandbox.end_reason && html`<${Banner} calm>This sandbox has ended: ${sandbox.end_message}.<//>`}
  ${sandbox.notice && html`<${Banner} calm>${moment(sandbox.notice.noted_at)}: ${capitalized(sandbox.notice.message)}<//>`}
  <${Facts} facts=${FACTS} of=${sandbox} />
  <${Tabs} tabs=${session.isReadOnly ? without(TABS, "terminal", "files", "processes", "ports") : TABS} sandbox=${sandbox} route=${route} />`}<//>`;
