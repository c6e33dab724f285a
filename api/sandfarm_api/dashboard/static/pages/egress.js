import { badge, code, moment } from "../parts/format.js";
import { Card } from "../parts/layout.js";
import { List } from "../parts/table.js";
import { html } from "../parts/view.js";

const COLUMNS = {
  Time: (entry) => moment(entry.logged_at),
  Verdict: (entry) => badge(entry.verdict),
  Protocol: (entry) => entry.protocol,
  Destination: (entry) => code(entry.port ? `${entry.host}:${entry.port}` : entry.host),
  Request: (entry) => entry.method && code(`${entry.method} ${entry.path ?? ""}`),
  Why: (entry) => entry.reason ?? entry.rule,
};

/** Of a sandbox or a job. */
export const EgressLog = ({ route }) => html`<${Card} title="Egress log">
  <${List} route="${route}/network/log" columns=${COLUMNS} keyOf=${JSON.stringify} empty="No traffic has been logged." />
<//>`;
