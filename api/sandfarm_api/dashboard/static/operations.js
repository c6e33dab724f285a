import { get } from "./api.js";
import { badge, card, code, duration, el, fill, filter, heading, moment, muted, sandboxLink, table } from "./dom.js";
import { farmTime } from "./time.js";
import { listing } from "./listing.js";

export const STATES = ["queued", "running", "succeeded", "failed", "canceled"];
const KINDS = ["create", "delete", "pause", "suspend", "wake", "snapshot", "fork", "rollback"].map((verb) => `sandbox.${verb}`);
const WAITING_PHASES = ["queued", "dispatched"];

const endOf = (record) => (record.ended_at ? Date.parse(record.ended_at) : farmTime.now());
const lengthOf = (phase) => Math.max(0, endOf(phase) - Date.parse(phase.started_at));
const totalOf = (operation) => Math.max(0, endOf(operation) - Date.parse(operation.created_at));

/** One phase, placed along its whole operation. */
function bar(operation, phase) {
  const share = (ms) => `${(100 * ms) / Math.max(1, totalOf(operation))}%`;
  const style = { left: share(Date.parse(phase.started_at) - Date.parse(operation.created_at)), width: share(lengthOf(phase)) };
  const color = WAITING_PHASES.includes(phase.name) ? phase.name : `work-${operation.phases.indexOf(phase) % 2}`;
  return el(`i.${color}`, { style, title: `${phase.name}: ${duration(lengthOf(phase))}` });
}

function timeline(operation) {
  const longest = operation.phases.reduce((one, other) => (lengthOf(other) > lengthOf(one) ? other : one));
  const note = operation.error?.code ?? (operation.ended_at ? `mostly ${longest.name}` : operation.phases.at(-1).name);
  return el("div.phases", null, el("div.timeline", null, operation.phases.map((phase) => bar(operation, phase))), muted(note));
}

export const OPERATION_COLUMNS = {
  Operation: (operation) => el("a", { href: `#operations/${operation.id}` }, operation.kind),
  State: (operation) => badge(operation.state),
  Sandbox: (operation) => sandboxLink(operation.sandbox_id),
  Host: (operation) => operation.host,
  Began: (operation) => moment(operation.created_at),
  Took: (operation) => duration(totalOf(operation)),
  Phases: timeline,
};

export function operations(page) {
  const query = () => ({ state: state.value, kind: kind.value });
  const list = listing(page, "operations", OPERATION_COLUMNS, "No operations to show.", query);
  const [state, kind] = [filter("state", STATES, list.restart), filter("kind", KINDS, list.restart)];
  return { nodes: [heading("Operations", state, kind), card(null, list.node)], refresh: list.refresh, everyMs: 1000 };
}

export function operation(page, id) {
  let record;
  const summary = table({ ...OPERATION_COLUMNS, Operation: ({ kind }) => kind }, "");
  const failure = el("div");
  const phases = table(
    {
      Phase: (phase) => phase.name,
      Began: (phase) => `+${duration(Date.parse(phase.started_at) - Date.parse(record.created_at))}`,
      Took: (phase) => duration(lengthOf(phase)),
      Timeline: (phase) => el("div.timeline.wide", null, bar(record, phase)),
    },
    "",
  );
  return {
    nodes: [heading(["Operation ", code(id)]), failure, card(null, summary.node), card("Phases", phases.node)],
    everyMs: 1000,
    async refresh() {
      record = await get(`operations/${id}`);
      summary.show([record]);
      phases.show(record.phases);
      fill(failure, record.error && el("p.banner", null, record.error.message));
    },
  };
}
