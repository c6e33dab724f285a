// The pages that are only tables.

import { badge, card, code, duration, filter, heading, labels, meter, moment, number, shape } from "./dom.js";
import { listing } from "./listing.js";
import { STATES } from "./operations.js";

const state = (record) => badge(record.state);
const created = (record) => moment(record.created_at);
const took = (record, from) => record.ended_at && from && duration(Date.parse(record.ended_at) - Date.parse(from));

function outcome({ result, error }) {
  if (!result) return error?.message;
  return result.reason === "exited" ? `exit code ${result.exit_code}` : result.reason;
}

export function jobs(page) {
  const columns = {
    Job: (job) => code(job.id),
    State: state,
    Template: (job) => job.template,
    Size: shape,
    Host: (job) => job.host,
    Created: created,
    Ran: (job) => took(job, job.started_at),
    Outcome: outcome,
    Labels: (job) => labels(job.labels),
  };
  const list = listing(page, "jobs", columns, "No jobs to show.", () => ({ state: wanted.value }));
  const wanted = filter("state", STATES, list.restart);
  return { nodes: [heading("Jobs", wanted), card(null, list.node)], refresh: list.refresh };
}

export function evaluations(page) {
  const columns = {
    Evaluation: (evaluation) => code(evaluation.id),
    State: state,
    Template: (evaluation) => evaluation.template,
    Judged: ({ judged, samples }) => meter(judged, samples, `${number(judged)} of ${number(samples)}`),
    Verdicts: (evaluation) => labels(evaluation.verdicts),
    Created: created,
    Took: (evaluation) => took(evaluation, evaluation.created_at),
    Labels: (evaluation) => labels(evaluation.labels),
  };
  const list = listing(page, "evaluations", columns, "No evaluations yet. Start one with: sandfarm eval");
  return { nodes: [heading("Evaluations"), card(null, list.node)], refresh: list.refresh };
}

export function templates(page) {
  const tagColumns = {
    Template: (template) => template.name,
    Owner: (template) => (template.shared ? "shared" : "this project"),
    Image: (template) => template.image,
    Release: (template) => code(template.release),
    Size: shape,
    "Warm pool": (template) => template.pool_size,
    Updated: (template) => moment(template.updated_at),
  };
  const buildColumns = {
    Build: (build) => code(build.id),
    State: state,
    Template: (build) => build.template,
    Created: created,
    Took: (build) => took(build, build.started_at),
    Outcome: ({ result, error }) => error?.message ?? (result && `${result.steps_run} steps run, ${result.steps_cached} cached`),
  };
  const tags = listing(page, "templates", tagColumns, "No templates yet. A worker adds base when it starts.");
  const builds = listing(page, "builds", buildColumns, "No builds yet. Start one with: sandfarm template build");
  return {
    nodes: [heading("Templates"), card(null, tags.node), card("Builds", builds.node)],
    refresh: () => Promise.all([tags.refresh(), builds.refresh()]),
  };
}
