import { Action, Field } from "../parts/actions.js";
import { call, get, session } from "../parts/api.js";
import { badge, chips, code, hostLink, link, moment, shape, templateLink, took } from "../parts/format.js";
import { Banner, Card, Facts, Heading, NeedsMember, Tabs, Title, without } from "../parts/layout.js";
import { Loaded, useLive } from "../parts/live.js";
import { grown, Log } from "../parts/log.js";
import { Record } from "../parts/record.js";
import { goAfter } from "../parts/route.js";
import { Choice, List } from "../parts/table.js";
import { html } from "../parts/view.js";
import { STATES } from "./operations.js";
import { NewSandbox, SANDBOX_COLUMNS } from "./sandboxes.js";

const isBuiltIn = (template) => !template.updated_at;

const TEMPLATE_COLUMNS = {
  Template: (template) => templateLink(template.name),
  Owner: (template) => (isBuiltIn(template) ? "built in" : template.shared ? "shared" : "this project"),
  Image: (template) => template.image,
  Size: shape,
  "Warm pool": (template) => !isBuiltIn(template) && template.pool_size,
  Updated: (template) => moment(template.updated_at),
};

const BUILD_COLUMNS = {
  Build: (build) => link("builds", build.id),
  State: (build) => badge(build.state),
  Template: (build) => templateLink(build.template),
  Created: (build) => moment(build.created_at),
  Took: (build) => took(build.started_at, build.ended_at),
  Steps: ({ result }) => result && `${result.steps_run} run, ${result.steps_cached} cached`,
};

export const Templates = () => html`<${Heading} title="Templates" /><${Card}>
  <${List} route="templates" columns=${TEMPLATE_COLUMNS} empty="No templates yet. The first worker adds the built-in ones." />
<//>`;

const TEMPLATE_FACTS = {
  ...without(TEMPLATE_COLUMNS, "Template"),
  Build: (template) => !template.shared && link("builds", template.build_id),
  Release: (template) => code(template.release),
  User: (template) => template.user,
  Starts: (template) => code(template.start),
  Variables: (template) => chips(Object.keys(template.env)),
};

const TEMPLATE_TABS = {
  builds: ({ name }) => html`<${Card}>
    <${List} route="builds" query=${{ template: name }} columns=${without(BUILD_COLUMNS, "Template")} empty="No build of it is on record." /><//>`,
  sandboxes: ({ name }) => html`<${Card}>
    <${List} route="sandboxes" query=${{ template: name }} columns=${without(SANDBOX_COLUMNS, "Template")} empty="No sandbox uses it." /><//>`,
};

export const Template = () => html`<${Record}>${(template, route) => html`
  <${Title} noun="Template" name=${template.name}>
    <${NewSandbox} source=${{ template: template.name }} />
    ${!isBuiltIn(template) && (session.isOperator || !template.shared) && html`
      <${Action} label="Warm pool" verb="Set" title="Set the warm pool" run=${({ size }) => call("PATCH", route, { pool_size: +size })}>
        <${Field} label="Machines that each host keeps ready" name="size" type="number" min="0" defaultValue=${template.pool_size} required />
      <//>
      <${Action} danger label="Delete" verb="Delete the template" title="Delete this template?" run=${() => goAfter(call("DELETE", route), () => "#templates")}>
        <p>Nothing new can start from it. Its sandboxes and their snapshots go on working.</p>
      <//>`}
  <//>
  <${Facts} facts=${TEMPLATE_FACTS} of=${template} />
  <${Tabs} tabs=${TEMPLATE_TABS} name=${template.name} />`}<//>`;

export const Builds = ({ query: { state } }) => html`
  <${Heading} title="Builds"><${Choice} name="state" options=${STATES} /><//>
  <${Card}><${List} route="builds" query=${{ state }} columns=${BUILD_COLUMNS}
    empty=${html`No builds yet. Start one with ${code("sandfarm template build")}`} /><//>`;

async function readOn(route, { previous: log, signal }) {
  for (let page; !page || (page.data.length && !page.is_complete && !signal.aborted); ) {
    page = await get(`${route}/log`, { offset: log?.offset });
    const text = page.data.map((line) => `${line.source === "build" ? "==> " : ""}${line.text}\n`).join("");
    log = { ...grown(log, text), offset: page.next_offset, isComplete: page.is_complete };
  }
  return log;
}

function BuildLog({ route }) {
  const live = useLive((context) => readOn(route, context), "", { isDone: (log) => log?.isComplete });
  return html`<${Card} title="Log"><${Loaded} live=${live}>${({ text, isCut, isComplete }) => html`
    <${Log} label="Log" text=${text} isCut=${isCut} empty=${isComplete ? "It logged nothing." : "Nothing yet."} />`}<//><//>`;
}

const BUILD_FACTS = { ...without(BUILD_COLUMNS, "Build", "State"), Host: (build) => hostLink(build.host), Attempts: (build) => build.attempts };

export const Build = () => html`<${Record}>${(build, route) => html`
  <${Title} noun="Build" name=${build.id} status=${badge(build.state)}>
    ${!build.ended_at && html`<${Action} danger label="Cancel" verb="Cancel the build" title="Cancel this build?" run=${() => call("POST", `${route}/cancel`)}>
      <p>The template stays as it was. Sandboxes and jobs that wait for this build fail.</p>
    <//>`}
  <//>
  ${build.error && html`<${Banner}>${build.error.message}<//>`}
  <${Facts} facts=${BUILD_FACTS} of=${build} />
  ${session.isReadOnly ? html`<${NeedsMember} what="a build's log" />` : html`<${BuildLog} route=${route} />`}`}<//>`;
