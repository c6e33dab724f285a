import { Action } from "../parts/actions.js";
import { call } from "../parts/api.js";
import { badge, link, shape } from "../parts/format.js";
import { Card, Facts, Heading, Title, without } from "../parts/layout.js";
import { Record } from "../parts/record.js";
import { goAfter } from "../parts/route.js";
import { List } from "../parts/table.js";
import { html } from "../parts/view.js";
import { SNAPSHOT_COLUMNS } from "./sandbox/saves.js";
import { NewSandbox } from "./sandboxes.js";

export const Snapshots = () => html`<${Heading} title="Snapshots" /><${Card}>
  <${List} route="snapshots" columns=${SNAPSHOT_COLUMNS} empty="No snapshots yet. Take one under a sandbox's Saves." />
<//>`;

const FACTS = {
  ...without(SNAPSHOT_COLUMNS, "Snapshot", "State"),
  Size: shape,
  Isolation: (snapshot) => snapshot.isolation,
  Operation: (snapshot) => link("operations", snapshot.operation_id),
};

export const Snapshot = () => html`<${Record}>${(snapshot, route) => html`
  <${Title} noun="Snapshot" name=${snapshot.name ?? snapshot.id} status=${badge(snapshot.state)}>
    <${NewSandbox} source=${{ snapshot: snapshot.id }} />
    <${Action} danger label="Delete" verb="Delete the snapshot" title="Delete this snapshot?" run=${() => goAfter(call("DELETE", route), () => "#snapshots")}>
      <p>This cannot be undone. Sandboxes that were made from it are not affected.</p>
    <//>
  <//>
  <${Facts} facts=${FACTS} of=${snapshot} />`}<//>`;
