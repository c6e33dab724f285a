import { get } from "./api.js";
import { badge, card, choice, code, el, fill, heading, labels, moment, sandboxLink, shape, table } from "./dom.js";
import { listing } from "./listing.js";
import { OPERATION_COLUMNS } from "./operations.js";
import { terminalPanel } from "./terminal.js";

const STATES = { "Not ended": "", Running: "running", Queued: "queued", Paused: "paused", Suspended: "suspended", Ended: "ended" };

const FACTS = {
  State: (sandbox) => badge(sandbox.state),
  Template: (sandbox) => sandbox.template,
  Size: shape,
  Isolation: (sandbox) => sandbox.isolation,
  Host: (sandbox) => sandbox.host,
  Created: (sandbox) => moment(sandbox.created_at),
  Ends: (sandbox) => sandbox.end_reason ?? moment(sandbox.expires_at),
  Labels: (sandbox) => labels(sandbox.labels),
};

const EGRESS_COLUMNS = {
  Time: (entry) => moment(entry.logged_at),
  Verdict: (entry) => badge(entry.verdict),
  Protocol: (entry) => entry.protocol,
  Destination: (entry) => code(entry.port ? `${entry.host}:${entry.port}` : entry.host),
  Request: (entry) => entry.method && code(`${entry.method} ${entry.path ?? ""}`),
  Why: (entry) => entry.reason ?? entry.rule,
};

export function sandboxes(page) {
  const columns = { Sandbox: (sandbox) => sandboxLink(sandbox.id), ...FACTS };
  const list = listing(page, "sandboxes", columns, "No sandboxes to show. Try: sandfarm sandbox create", () => ({ state: state.value }));
  const state = choice("state", STATES, list.restart);
  return { nodes: [heading("Sandboxes", state), card(null, list.node)], refresh: list.refresh };
}

export function sandbox(page, id) {
  const [facts, end, terminal] = [table(FACTS, ""), el("div"), terminalPanel(id)];
  const egress = listing(page, `sandboxes/${id}/network/log`, EGRESS_COLUMNS, "No traffic has been logged.");
  const { Sandbox, ...columns } = OPERATION_COLUMNS;
  const history = listing(page, "operations", columns, "None among the project's recent ones.", () => ({ sandbox_id: id }));
  return {
    nodes: [
      heading(["Sandbox ", code(id)]),
      end,
      card(null, facts.node),
      ...(page.isReadOnly ? [] : [terminal.node]),
      card("Egress log", egress.node),
      card("Operations", history.node),
    ],
    async refresh() {
      const record = await get(`sandboxes/${id}`);
      facts.show([record]);
      fill(end, record.end_reason && el("p.banner.calm", null, `This sandbox has ended: ${record.end_message}.`));
      terminal.allow(Boolean(record.started_at) && !record.end_reason);
      await Promise.all([egress.refresh(), history.refresh()]);
    },
    close: terminal.close,
  };
}
