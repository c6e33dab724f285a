import { Action, Field } from "../../parts/actions.js";
import { operate } from "../../parts/api.js";
import { badge, bytes, code, link, moment, muted, templateLink } from "../../parts/format.js";
import { Card, without } from "../../parts/layout.js";
import { List } from "../../parts/table.js";
import { html } from "../../parts/view.js";

export const SNAPSHOT_COLUMNS = {
  Snapshot: (snapshot) => link("snapshots", snapshot.id, snapshot.name ?? code(snapshot.id)),
  State: (snapshot) => badge(snapshot.state),
  Holds: (snapshot) => (snapshot.memory ? "disk and processes" : "disk"),
  Stored: (snapshot) => snapshot.size_bytes !== null && bytes(snapshot.size_bytes),
  Sandbox: (snapshot) => link("sandboxes", snapshot.sandbox_id),
  Template: (snapshot) => templateLink(snapshot.template),
  Created: (snapshot) => moment(snapshot.created_at),
};

export function Saves({ sandbox, route }) {
  const isAlive = sandbox.started_at && !sandbox.end_reason;
  const columns = {
    ...without(SNAPSHOT_COLUMNS, "Sandbox", "Template"),
    Actions: ({ id, name, state }) => isAlive && state === "ready" && html`
      <${Action} danger label="Roll back" title=${html`Roll back to ${code(name ?? id)}?`} run=${() => operate("POST", `${route}/rollback`, { snapshot: id })}>
        <p>All that the sandbox has done since then is lost.</p>
      <//>`,
  };
  const tools = html`
    ${sandbox.checkpoint_every && muted(html`A checkpoint every ${sandbox.checkpoint_every} s. The latest: ${moment(sandbox.checkpointed_at) ?? "none yet"}`)}
    ${isAlive && html`<${Action} label="Take a snapshot" title="Take a snapshot" run=${({ name }) => operate("POST", `${route}/snapshots`, { name: name || null })}>
      <${Field} label="Name" name="name" hint="It may be left empty." />
    <//>`}`;
  return html`<${Card} title="Snapshots" tools=${tools}>
    <${List} route="snapshots" query=${{ sandbox_id: sandbox.id }} columns=${columns} empty="It has no snapshots." />
  <//>`;
}
