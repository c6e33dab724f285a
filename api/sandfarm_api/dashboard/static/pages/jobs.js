import { Action, Download } from "../parts/actions.js";
import { ApiError, call, get, path, send, session } from "../parts/api.js";
import { badge, bytes, chips, code, hostLink, labels, link, moment, mounts, shape, templateLink, took } from "../parts/format.js";
import { Banner, Card, Empty, Facts, Heading, NeedsMember, Tabs, Text, Title, without } from "../parts/layout.js";
import { Loaded, ONCE, useLive } from "../parts/live.js";
import { grown, KEPT_CHARS, Log } from "../parts/log.js";
import { Record } from "../parts/record.js";
import { goAfter } from "../parts/route.js";
import { Choice, List, Search, Table } from "../parts/table.js";
import { html, useEvent, useState } from "../parts/view.js";
import { EgressLog } from "./egress.js";

export const WENT_WRONG = ["error", "timeout", "out_of_memory", "no_result"];
const FILTERS = {
  queued: { state: "queued" },
  running: { state: "running" },
  ok: { outcome: "ok" },
  failed: { outcome: WENT_WRONG },
  ...Object.fromEntries([...WENT_WRONG, "canceled"].map((outcome) => [outcome, { outcome }])),
};
const REDRAW_MS = 100;

function status({ state, outcome, result }) {
  if (outcome !== "error") return badge(outcome ?? state);
  return badge(outcome, result.signal ? `signal ${result.signal}` : `exit code ${result.exit_code}`);
}

export const JOB_COLUMNS = {
  Job: (job) => link("jobs", job.id),
  Status: status,
  Template: (job) => templateLink(job.template),
  Host: (job) => hostLink(job.host),
  Created: (job) => moment(job.created_at),
  Ran: (job) => took(job.started_at, job.ended_at),
  Labels: labels,
};

export function Jobs({ query: { show, search } }) {
  const options = Object.keys(FILTERS).map((name) => (name === "failed" ? [name, "failed, in any way"] : name));
  return html`
    <${Heading} title="Jobs"><${Search} /><${Choice} name="show" label="status" options=${options} /><//>
    <${Card}><${List} route="jobs" query=${{ search, ...(show && (FILTERS[show] ?? { outcome: show })) }} columns=${JOB_COLUMNS}
      empty=${html`No jobs yet. Try ${code("sandfarm job submit -- echo hello")}`} /><//>`;
}

async function follow(route, stream, size, { show, signal }) {
  const offset = Math.max(0, size - KEPT_CHARS);
  const response = await send(`${route}/output`, { stream, offset, follow: true }, { signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let [log, redraw] = [grown({ isCut: offset > 0 }, ""), null];
  show(log);
  try {
    for (let part; !(part = await reader.read()).done; ) {
      log = grown(log, part.value);
      redraw ??= setTimeout(() => ((redraw = null), show(log)), REDRAW_MS);
    }
  } catch {
    throw new ApiError("the output broke off, and will be read again");
  } finally {
    clearTimeout(redraw);
  }
  return log;
}

function Stream({ job, route, stream }) {
  // A browser has six connections to a host for all its tabs, so a hidden one lets go of these.
  const [isHidden, setHidden] = useState(false);
  useEvent(document, "visibilitychange", () => setHidden(document.hidden && !job.ended_at));
  const size = job.result?.[`${stream}_size`] ?? 0;
  const live = useLive((context) => (isHidden ? grown({}, "") : follow(route, stream, size, context)), [job.attempts, isHidden], ONCE);
  const tools = size > 0 && html`<${Download} label="Download ${bytes(size)}" name="${job.id}.${stream}.txt" route="${route}/output" query=${{ stream }} />`;
  return html`<${Card} title=${stream} tools=${tools}>
    ${job.result?.[`${stream}_truncated`] && html`<${Banner} calm>The job wrote more than the farm keeps.<//>`}
    <${Loaded} live=${live}>${(log) => html`<${Log} label=${stream} ...${log} empty=${job.ended_at ? "It wrote nothing here." : "Nothing yet."} />`}<//>
  <//>`;
}

function Output({ job, route }) {
  if (session.isReadOnly) return html`<${NeedsMember} what="a job's output" />`;
  if (job.state === "queued") return html`<${Card}><${Empty}>It waits for room on a host. Its output will appear here.<//><//>`;
  if (job.ended_at && !job.result) return html`<${Card}><${Empty}>It did not run to its end, so no output was kept.<//><//>`;
  return ["stdout", "stderr"].map((stream) => html`<${Stream} key=${stream} job=${job} route=${route} stream=${stream} />`);
}

function Artifacts({ job, route }) {
  if (session.isReadOnly) return html`<${NeedsMember} what="a job's artifacts" />`;
  const live = useLive(() => (job.ended_at ? get(`${route}/artifacts`) : null), job.ended_at, ONCE);
  const columns = {
    Path: (file) => code(file.path),
    Size: (file) => (file.reason ? `Not collected: ${file.reason}` : bytes(file.size)),
    Actions: (file) => !file.reason && html`<${Download} name=${file.path.split("/").at(-1)} route="${route}/artifact" query=${{ path: file.path }} />`,
  };
  return html`<${Card}><${Loaded} live=${live}>${(found) => html`<${Table} columns=${columns} keyOf=${(file) => file.path}
    records=${found ? [...found.data, ...found.skipped] : []} empty=${found ? "Nothing was collected." : "Artifacts are collected when the job ends."} />`}<//><//>`;
}

const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
const INPUT_FACTS = {
  Folder: (input) => code(input.cwd),
  User: (input) => input.user,
  Timeout: (input) => `${input.timeout} s`,
  Variables: (input) => chips(input.env),
  Files: (input) => chips(input.files),
  Collects: (input) => chips(input.collect),
};

function Command({ route }) {
  if (session.isReadOnly) return html`<${NeedsMember} what="a job's command" />`;
  return html`<${Loaded} live=${useLive(() => get(`${route}/input`), "", ONCE)}>${({ command, ...input }) => html`
    <${Card}><${Text} label="Command">${Array.isArray(command) ? command.map(quoted).join(" ") : command}<//><//>
    <${Facts} facts=${INPUT_FACTS} of=${input} />`}<//>`;
}

const FACTS = {
  ...without(JOB_COLUMNS, "Job", "Status"),
  Size: shape,
  Attempts: (job) => job.attempts,
  Priority: (job) => job.priority,
  Volumes: mounts,
};

export const Job = () => html`<${Record}>${(job, route) => html`
  <${Title} noun="Job" name=${job.id} status=${status(job)}>
    ${job.ended_at
      ? html`<${Action} label="Run again" title="Run this job again?"
          run=${() => goAfter(call("POST", `${route}/rerun`), (again) => path`#jobs/${again.id}`)}>
          <p>A new job gets the same command, files, variables and network, on ${code(job.template)} as it is now.</p>
        <//>`
      : html`<${Action} danger label="Cancel" verb="Cancel the job" title="Cancel this job?" run=${() => call("POST", `${route}/cancel`)}>
          <p>It is stopped at once. Its output and its artifacts are not kept.</p>
        <//>`}
  <//>
  ${job.error && html`<${Banner}>The job has no result: ${job.error.message}<//>`}
  <${Facts} facts=${FACTS} of=${job} />
  <${Tabs} tabs=${{ output: Output, artifacts: Artifacts, command: Command, network: EgressLog }} job=${job} route=${route} />`}<//>`;
