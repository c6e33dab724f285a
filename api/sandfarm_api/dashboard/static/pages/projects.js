import { Action, Field, tell } from "../parts/actions.js";
import { ApiError, call, get, path, session } from "../parts/api.js";
import { code, link, meter, moment, number, size } from "../parts/format.js";
import { Card, Heading, Text, Title } from "../parts/layout.js";
import { Loaded, useLive } from "../parts/live.js";
import { Record } from "../parts/record.js";
import { goAfter } from "../parts/route.js";
import { Table } from "../parts/table.js";
import { html } from "../parts/view.js";

const formatOf = (quota) => (quota.endsWith("_mib") ? size : number);

function use({ usage, quotas }, quota) {
  if (!(quota in usage)) return null;
  return quotas[quota] === null ? formatOf(quota)(usage[quota]) : meter(usage[quota], quotas[quota], formatOf(quota));
}

const COLUMNS = {
  Project: ({ name }) => link("projects", name, name),
  Sandboxes: (project) => use(project, "sandboxes"),
  CPUs: (project) => use(project, "cpus"),
  Memory: (project) => use(project, "memory_mib"),
  Stored: (project) => use(project, "stored_mib"),
  "Queued jobs": (project) => use(project, "queued_jobs"),
};

export function Projects() {
  const live = useLive(async () => (session.isOperator ? (await get("projects")).data : [await get(path`projects/${session.project}`)]));
  return html`
    <${Heading} title="Projects">
      ${session.isOperator && html`<${Action} primary label="New project" verb="Create" title="Create a project"
        run=${(fields) => goAfter(call("POST", "projects", fields), ({ name }) => path`#projects/${name}`)}>
        <${Field} label="Name" name="name" required hint="Lowercase letters, digits and hyphens." />
      <//>`}
    <//>
    <${Card}><${Loaded} live=${live}>${(projects) => html`<${Table} columns=${COLUMNS} records=${projects} />`}<//><//>`;
}

function parseLimit(text) {
  if (/^\d+$/.test(text)) return +text;
  if (text === "none" || text === "default") return text === "none" ? null : text;
  throw new ApiError("give a whole number, none or default");
}

function Quotas({ project, route }) {
  const change = (quota) => html`<${Action} label="Change" verb="Set" title=${html`Change ${code(quota)}`}
    run=${async ({ limit }) => call("PATCH", route, { quotas: { [quota]: parseLimit(limit.trim()) } })}>
    <${Field} label="Limit" name="limit" required defaultValue=${project.quotas[quota] ?? "none"}
      hint="A whole number, none or default. A lower limit ends nothing; it only refuses more." />
  <//>`;
  const columns = {
    Quota: code,
    Used: (quota) => use(project, quota),
    Limit: (quota) => (project.quotas[quota] === null ? "none" : formatOf(quota)(project.quotas[quota])),
    "Set by": (quota) => (project.own_quotas.includes(quota) ? "this project" : "the default"),
    ...(session.isOperator && { Actions: change }),
  };
  return html`<${Card} title="Quotas and usage"><${Table} columns=${columns} records=${Object.keys(project.quotas)} keyOf=${String} /><//>`;
}

const KEY_COLUMNS = {
  Key: (key) => code(key.id),
  Role: (key) => key.role,
  Created: (key) => moment(key.created_at),
  Actions: (key) => html`<${Action} danger label="Revoke" title=${html`Revoke ${code(key.id)}?`} run=${() => call("DELETE", path`keys/${key.id}`)}>
    <p>Whatever uses this key stops working at once. This cannot be undone.</p>
  <//>`,
};

function Keys({ project }) {
  const create = async ({ role }) => {
    const { key } = await call("POST", "keys", { project, role });
    tell("The new key", html`<p>Copy it now. It is shown only this once.</p><${Text} label="The key">${key}<//>`);
  };
  const tools = html`<${Action} label="New key" verb="Create" title="Create a key" run=${create}>
    <${Field} label="Role" name="role" options=${["member", "read-only", "operator"]} hint="An operator's key governs the whole farm." />
  <//>`;
  return html`<${Card} title="Keys" tools=${tools}><${Loaded} live=${useLive(() => get("keys", { project }))}>${({ data }) => html`
    <${Table} columns=${KEY_COLUMNS} records=${data} empty="It has no keys." />`}<//><//>`;
}

export const Project = () => html`<${Record}>${(project, route) => html`
  <${Title} noun="Project" name=${project.name}>
    ${session.isOperator && project.name !== session.project && html`
      <${Action} danger label="Delete" verb="Delete the project" title="Delete this project?" run=${() => goAfter(call("DELETE", route), () => "#projects")}>
        <p>It must be empty. Its keys are revoked, and its name cannot be used again.</p>
      <//>`}
  <//>
  <${Quotas} project=${project} route=${route} />
  ${session.isOperator && html`<${Keys} project=${project.name} />`}`}<//>`;
