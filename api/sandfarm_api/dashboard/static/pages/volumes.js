import { Action, Field } from "../parts/actions.js";
import { call, path } from "../parts/api.js";
import { bytes, capitalized, link, moment, size } from "../parts/format.js";
import { Banner, Card, Facts, Heading, Title, without } from "../parts/layout.js";
import { Record } from "../parts/record.js";
import { goAfter } from "../parts/route.js";
import { List } from "../parts/table.js";
import { html } from "../parts/view.js";
import { SANDBOX_COLUMNS } from "./sandboxes.js";

const COLUMNS = {
  Volume: (volume) => link("volumes", volume.id, volume.name),
  Size: (volume) => size(volume.size_mib),
  Stored: (volume) => bytes(volume.stored_bytes),
  "Last stored": (volume) => moment(volume.stored_at),
  "Mounted by": (volume) => volume.users,
  Writer: ({ writer }) => link(writer?.startsWith("job") ? "jobs" : "sandboxes", writer),
};

const create = ({ name, size_mib }) =>
  goAfter(call("POST", "volumes", { name, size_mib: +size_mib || null }), (volume) => path`#volumes/${volume.id}`);

export const Volumes = () => html`
  <${Heading} title="Volumes">
    <${Action} primary label="New volume" verb="Create" title="Create a volume" run=${create}>
      <${Field} label="Name" name="name" required />
      <${Field} label="Size in MiB" name="size_mib" type="number" min="1" hint="By default that of a sandbox's disk." />
    <//>
  <//>
  <${Card}><${List} route="volumes" columns=${COLUMNS} empty="No volumes yet. A volume is a disk that outlives sandboxes." /><//>`;

const FACTS = { ...without(COLUMNS, "Volume"), Isolation: (volume) => volume.isolation, Created: (volume) => moment(volume.created_at) };

export const Volume = () => html`<${Record}>${(volume, route) => html`
  <${Title} noun="Volume" name=${volume.name}>
    <${Action} danger label="Delete" verb="Delete the volume" title="Delete this volume?" run=${() => goAfter(call("DELETE", route), () => "#volumes")}>
      <p>All of its files are lost. This cannot be undone.</p>
    <//>
  <//>
  ${volume.notice && html`<${Banner}>${moment(volume.notice.noted_at)}: ${capitalized(volume.notice.message)}<//>`}
  <${Facts} facts=${FACTS} of=${volume} />
  <${Card} title="Sandboxes that mount it">
    <${List} route="sandboxes" query=${{ volume_id: volume.id }} columns=${SANDBOX_COLUMNS} empty="None." />
  <//>`}<//>`;
