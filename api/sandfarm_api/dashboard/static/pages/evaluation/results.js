// What one evaluation has found: its score, its samples and its report.

import { Download } from "../../parts/actions.js";
import { get, path, queryText, send, session } from "../../parts/api.js";
import { badge, meter, muted, number, percent, spaced } from "../../parts/format.js";
import { Banner, Card, Empty, NeedsMember, Text, Tile } from "../../parts/layout.js";
import { Loaded, ONCE, useLive } from "../../parts/live.js";
import { Choice, List, Search, Table } from "../../parts/table.js";
import { html, useEffect, useState } from "../../parts/view.js";

const VERDICTS = ["passed", "failed", "timeout", "out_of_memory", "compile_error", "farm_error"];
const SAMPLES_PER_PAGE = 25;

export const samplesLink = (id, filters) => path`#evaluations/${id}/samples` + queryText(filters);
export const NotEnded = ({ what }) => html`<${Card}><${Empty}>${what} once the evaluation has ended.<//><//>`;

/** Each pass@k under its name, those of parts such as EvalPlus's too. */
export function figuresOf({ pass_at_k, parts }) {
  const named = (part, scores) => scores.map((score) => ({ name: `${part}pass@${score.k}`, ...score }));
  return [...named("", pass_at_k), ...Object.entries(parts).flatMap(([part, scores]) => named(`${part} `, scores))];
}

export const interval = ({ low, high }) => `95% CI ${percent(low)} to ${percent(high)}`;

function Figures({ evaluation, route }) {
  return html`<${Loaded} live=${useLive(() => get(`${route}/score`), "", ONCE)}>${(score) => {
    const limits = [
      !score.pass_at_k.length && "Too few samples were judged to give a score.",
      score.tasks < evaluation.problems && `Only ${number(score.tasks)} of ${number(evaluation.problems)} tasks have samples.`,
      score.uncounted && `Scores leave out ${number(score.uncounted)} samples, as the benchmark's harness does.`,
      score.fenced && `${number(score.fenced)} samples hold Markdown fences and did not compile.`,
    ].filter(Boolean);
    const tiles = figuresOf(score).map((figure) => html`<${Tile} title=${figure.name} value=${percent(figure.estimate)}>
      ${muted(`${interval(figure)} · ${number(figure.tasks)} tasks`)}<//>`);
    return html`
      ${tiles.length > 0 && html`<div class="tiles">${tiles}</div>`}
      ${limits.length > 0 && html`<${Banner} calm>${limits.join(" ")}<//>`}`;
  }}<//>`;
}

export function Score({ evaluation, route }) {
  const columns = {
    Verdict: (verdict) => html`<a href=${samplesLink(evaluation.id, { verdict })}>${spaced(verdict)}</a>`,
    Samples: (verdict) => meter(evaluation.verdicts[verdict], evaluation.samples),
    Share: (verdict) => percent(evaluation.verdicts[verdict] / evaluation.samples),
  };
  const tools = evaluation.ended_at && !session.isReadOnly &&
    html`<${Download} label="Download the results" name="${evaluation.id}.jsonl" route="${route}/results" />`;
  return html`
    ${evaluation.ended_at ? html`<${Figures} evaluation=${evaluation} route=${route} />` : html`<${NotEnded} what="There is a score" />`}
    <${Card} title="Verdicts" tools=${tools}>
      <${Table} columns=${columns} records=${VERDICTS.filter((verdict) => evaluation.verdicts[verdict])} keyOf=${String} empty="None yet." />
    <//>`;
}

function Sample({ sample }) {
  const [isOpen, setOpen] = useState(false);
  const tests = sample.tests_total > 1 ? ` · ${number(sample.tests_passed)} of ${number(sample.tests_total)} tests passed` : "";
  const listing = (title, text) => html`<h3>${title}</h3>${text ? html`<${Text} label=${title}>${text}<//>` : html`<p class="muted">None.</p>`}`;
  return html`<details onToggle=${({ target }) => setOpen(target.open)}>
    <summary>
      <b>${sample.task_id}</b> ${badge(sample.verdict)} ${muted(`sample ${number(sample.position + 1)}${tests}`)}
      ${sample.verdict !== "passed" && html`<span class="reason">${sample.result}</span>`}
    </summary>
    ${isOpen && [listing(sample.code_truncated ? "The start of its code" : "Code", sample.code), listing("Output", sample.output)]}
  </details>`;
}

const SampleRows = ({ records, empty }) =>
  records.length ? records.map((sample) => html`<${Sample} key=${sample.position} sample=${sample} />`) : html`<${Empty}>${empty}<//>`;

export function Samples({ evaluation, route, query: { verdict, task_id } }) {
  if (session.isReadOnly) return html`<${NeedsMember} what="samples, which have code and output" />`;
  const options = VERDICTS.map((name) => [name, `${spaced(name)} (${number(evaluation.verdicts[name] ?? 0)})`]);
  return html`<${Card} title="Samples" tools=${html`<${Search} name="task_id" label="A task's id" /><${Choice} name="verdict" options=${options} />`}>
    <${List} key=${evaluation.ended_at} route="${route}/samples" query=${{ verdict, task_id }} limit=${SAMPLES_PER_PAGE}
      options=${evaluation.ended_at ? ONCE : {}} rows=${SampleRows} empty="No shard has ended yet." />
  <//>`;
}

function Frame({ page }) {
  const [address] = useState(() => URL.createObjectURL(page));
  useEffect(() => () => URL.revokeObjectURL(address), []);
  return html`<iframe title="The report" sandbox="" src=${address} />`;
}

export function Report({ evaluation, route }) {
  if (session.isReadOnly) return html`<${NeedsMember} what="the report, which has code and output" />`;
  if (!evaluation.ended_at) return html`<${NotEnded} what="There is a report" />`;
  const live = useLive(async () => (await send(`${route}/report`)).blob(), "", ONCE);
  return html`<${Card} title="Report" tools=${html`<${Download} name="${evaluation.id}.html" route="${route}/report" />`}>
    <${Loaded} live=${live}>${(page) => html`<${Frame} page=${page} />`}<//>
  <//>`;
}
