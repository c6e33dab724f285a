import { Action } from "../parts/actions.js";
import { call } from "../parts/api.js";
import { badge, code, labels, link, meter, moment, number, templateLink, took } from "../parts/format.js";
import { Banner, Card, Facts, Heading, Tabs, Title, without } from "../parts/layout.js";
import { Record } from "../parts/record.js";
import { Choice, List, Search } from "../parts/table.js";
import { html } from "../parts/view.js";
import { Compare } from "./evaluation/compare.js";
import { Report, Samples, samplesLink, Score } from "./evaluation/results.js";

export const DOUBTFUL = ["partly_judged", "not_judged"];
const FILTERS = {
  open: { state: ["queued", "running"] },
  ok: { outcome: "ok" },
  incomplete: { outcome: DOUBTFUL },
  canceled: { outcome: "canceled" },
};
const CHOICES = [["open", "waiting or running"], ["ok", "judged"], ["incomplete", "partly judged, or not at all"], "canceled"];

const status = ({ state, outcome }) => (outcome === "ok" ? badge(outcome, "judged") : badge(outcome ?? state));

export const EVALUATION_COLUMNS = {
  Evaluation: (evaluation) => link("evaluations", evaluation.id),
  Status: status,
  Format: (evaluation) => evaluation.formats.join(", "),
  Judged: ({ judged, samples }) => meter(judged, samples),
  Passed: ({ verdicts, judged }) => judged > 0 && number(verdicts.passed ?? 0),
  Created: (evaluation) => moment(evaluation.created_at),
  Took: (evaluation) => took(evaluation.created_at, evaluation.ended_at),
  Labels: labels,
};

export function Evaluations({ query: { show, search } }) {
  return html`
    <${Heading} title="Evaluations"><${Search} /><${Choice} name="show" label="status" options=${CHOICES} /><//>
    <${Card}><${List} route="evaluations" query=${{ search, ...(show && (FILTERS[show] ?? { outcome: show })) }}
      columns=${EVALUATION_COLUMNS} empty=${html`No evaluations yet. Start one with ${code("sandfarm eval")}`} /><//>`;
}

const FACTS = {
  ...without(EVALUATION_COLUMNS, "Evaluation", "Status", "Passed"),
  Template: ({ template }) => template.split(", ").map((name) => html`<div>${templateLink(name)}</div>`),
};

function Unjudged({ evaluation }) {
  const count = evaluation.verdicts.farm_error;
  return count > 0 && html`<${Banner} calm=${evaluation.outcome === "ok"}>
    ${number(count)} of ${number(evaluation.samples)} samples were not judged, and no score counts them.${" "}
    <a href=${samplesLink(evaluation.id, { verdict: "farm_error" })}>See why</a>
  <//>`;
}

export const Evaluation = () => html`<${Record}>${(evaluation, route) => html`
  <${Title} noun="Evaluation" name=${evaluation.id} status=${status(evaluation)}>
    ${!evaluation.ended_at && html`
      <${Action} danger label="Cancel" verb="Cancel the evaluation" title="Cancel this evaluation?" run=${() => call("POST", `${route}/cancel`)}>
        <p>The verdicts of the shards that have ended are kept. The other samples are not judged.</p>
      <//>`}
  <//>
  <${Unjudged} evaluation=${evaluation} />
  <${Facts} facts=${FACTS} of=${evaluation} />
  <${Tabs} tabs=${{ score: Score, samples: Samples, report: Report, compare: Compare }} evaluation=${evaluation} route=${route} />`}<//>`;
