import { Action } from "../parts/actions.js";
import { call } from "../parts/api.js";
import { badge, duration, hostLink, lengthMs, link, moment, muted, took } from "../parts/format.js";
import { Banner, Card, Facts, Heading, Title, without } from "../parts/layout.js";
import { Record } from "../parts/record.js";
import { Choice, List, Table } from "../parts/table.js";
import { html } from "../parts/view.js";

export const STATES = ["queued", "running", "succeeded", "failed", "canceled"];
const VERBS = ["create", "delete", "pause", "suspend", "wake", "snapshot", "fork", "rollback", "checkpoint"];
const WAITING_PHASES = ["queued", "dispatched"];

const lengthOf = (phase) => lengthMs(phase.started_at, phase.ended_at);

/** One phase, placed along its whole operation. */
function bar(operation, phase) {
  const share = (ms) => `${(100 * ms) / Math.max(1, lengthMs(operation.created_at, operation.ended_at))}%`;
  const style = { left: share(lengthMs(operation.created_at, phase.started_at)), width: share(lengthOf(phase)) };
  const color = WAITING_PHASES.includes(phase.name) ? phase.name : `work-${operation.phases.indexOf(phase) % 2}`;
  return html`<i class=${color} style=${style} title="${phase.name}: ${duration(lengthOf(phase))}" />`;
}

function timeline(operation) {
  const longest = operation.phases.reduce((one, other) => (lengthOf(other) > lengthOf(one) ? other : one));
  const note = operation.error?.code ?? (operation.ended_at ? `mostly ${longest.name}` : operation.phases.at(-1).name);
  return html`<div class="phases"><div class="timeline">${operation.phases.map((phase) => bar(operation, phase))}</div>${muted(note)}</div>`;
}

export const OPERATION_COLUMNS = {
  Operation: (operation) => link("operations", operation.id, operation.kind),
  State: (operation) => badge(operation.state),
  Sandbox: (operation) => link("sandboxes", operation.sandbox_id),
  Host: (operation) => hostLink(operation.host),
  Began: (operation) => moment(operation.created_at),
  Took: (operation) => took(operation.created_at, operation.ended_at),
  Phases: timeline,
};

export function Operations({ query: { state, kind } }) {
  return html`
    <${Heading} title="Operations">
      <${Choice} name="state" options=${STATES} />
      <${Choice} name="kind" options=${VERBS.map((verb) => `sandbox.${verb}`)} />
    <//>
    <${Card}><${List} route="operations" query=${{ state, kind }} columns=${OPERATION_COLUMNS}
      empty="Each change to a sandbox is an operation. There has been none yet." /><//>`;
}

const FACTS = {
  Kind: (operation) => operation.kind,
  ...without(OPERATION_COLUMNS, "Operation", "State", "Phases"),
  Made: ({ snapshot_id, fork_ids }) =>
    link("snapshots", snapshot_id) || (fork_ids.length > 0 && fork_ids.map((id) => html`<div>${link("sandboxes", id)}</div>`)),
};

const phaseColumns = (operation) => ({
  Phase: (phase) => phase.name,
  Began: (phase) => `+${took(operation.created_at, phase.started_at)}`,
  Took: (phase) => duration(lengthOf(phase)),
  Timeline: (phase) => html`<div class="timeline wide">${bar(operation, phase)}</div>`,
});

export const Operation = () => html`<${Record}>${(operation, route) => html`
  <${Title} noun="Operation" name=${operation.id} status=${badge(operation.state)}>
    ${operation.kind === "sandbox.create" && !operation.ended_at && html`
      <${Action} danger label="Cancel" verb="Cancel the create" title="Cancel this create?" run=${() => call("POST", `${route}/cancel`)}>
        <p>Its sandbox ends before it has run.</p>
      <//>`}
  <//>
  ${operation.error && html`<${Banner}>${operation.error.message}<//>`}
  <${Facts} facts=${FACTS} of=${operation} />
  <${Card} title="Phases">
    <${Table} columns=${phaseColumns(operation)} records=${operation.phases} keyOf=${(phase) => phase.name + phase.started_at} />
  <//>`}<//>`;
