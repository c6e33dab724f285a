// Two evaluations side by side, and the tasks on which they differ.

import { ApiError, get, path } from "../../parts/api.js";
import { link, muted, number, percent } from "../../parts/format.js";
import { Banner, Card, Empty } from "../../parts/layout.js";
import { Loaded, ONCE, useLive } from "../../parts/live.js";
import { isOnePart } from "../../parts/route.js";
import { Choice, Search, Table } from "../../parts/table.js";
import { html } from "../../parts/view.js";
import { figuresOf, interval, NotEnded, samplesLink } from "./results.js";

const TASKS_SHOWN = 100;

const counted = (task) => task.judged - task.uncounted;
const points = (change) => `${change < 0 ? "−" : "+"}${Math.abs(100 * change).toFixed(1)} points`;

/** The tasks that both have judged, the largest change first. */
function pairsOf(mine, theirs) {
  const others = new Map(theirs.by_task.filter(counted).map((task) => [task.task_id, task]));
  const pairs = mine.by_task.filter((task) => counted(task) && others.has(task.task_id)).map((task) => {
    const other = others.get(task.task_id);
    return { id: task.task_id, task, other, change: task.passed / counted(task) - other.passed / counted(other) };
  });
  return pairs.sort((one, other) => Math.abs(other.change) - Math.abs(one.change));
}

async function compare(ids) {
  if (!ids.every(isOnePart)) throw new ApiError("that is no evaluation's id", 400);
  const [mine, theirs] = await Promise.all(ids.map((id) => get(path`evaluations/${id}/score`, { by_task: true })));
  const [pairs, figures] = [pairsOf(mine, theirs), [mine, theirs].map(figuresOf)];
  const names = [...new Set(figures.flat().map(({ name }) => name))];
  return {
    scores: names.map((name) => ({ name, both: figures.map((each) => each.find((figure) => figure.name === name)) })),
    shared: pairs.length,
    isPartial: pairs.length < Math.max(mine.tasks, theirs.tasks),
    better: pairs.filter(({ change }) => change > 0),
    worse: pairs.filter(({ change }) => change < 0),
  };
}

const estimate = (figure) => figure && html`${percent(figure.estimate)} ${muted(interval(figure))}`;
const SCORE_COLUMNS = {
  Score: ({ name }) => name,
  "This run": ({ both }) => estimate(both[0]),
  "The other": ({ both }) => estimate(both[1]),
  Change: ({ both: [mine, theirs] }) => mine && theirs && points(mine.estimate - theirs.estimate),
};

function Comparison({ ids }) {
  const passed = (id, task) =>
    html`<a href=${samplesLink(id, { task_id: task.task_id })}>${number(task.passed)} of ${number(counted(task))} passed</a>`;
  const columns = {
    Task: ({ id }) => id,
    "This run": ({ task }) => passed(ids[0], task),
    "The other": ({ other }) => passed(ids[1], other),
    Change: ({ change }) => points(change),
  };
  const changes = (title, pairs) => html`<${Card} title="${title} (${number(pairs.length)})">
    <${Table} columns=${columns} records=${pairs.slice(0, TASKS_SHOWN)} empty="No task." />
    ${pairs.length > TASKS_SHOWN && html`<${Empty}>These are the ${TASKS_SHOWN} largest changes.<//>`}
  <//>`;
  return html`<${Loaded} live=${useLive(() => compare(ids), ids, ONCE)}>${({ scores, shared, isPartial, better, worse }) => html`
    ${isPartial && html`<${Banner} calm>The runs share ${number(shared)} judged tasks. Each score is over all of its own run's.<//>`}
    <${Card} title=${html`Against ${link("evaluations", ids[1])}`}><${Table} columns=${SCORE_COLUMNS} records=${scores} empty="Neither has a score." /><//>
    ${changes("Worse in this run", worse)}${changes("Better in this run", better)}`}<//>`;
}

export function Compare({ evaluation, query }) {
  const { value } = useLive(() => get("evaluations", { state: ["succeeded", "canceled"] }), "", ONCE);
  if (!evaluation.ended_at) return html`<${NotEnded} what="It can be compared" />`;
  const describe = ({ id, created_at, labels }) =>
    [id, [new Date(created_at).toLocaleString(), ...Object.values(labels), id].join(" · ").slice(0, 100)];
  const others = (value?.data ?? []).filter(({ id }) => id !== evaluation.id).map(describe);
  return html`
    <div class="buttons">
      <${Choice} name="with" label="The other run" any="Choose a run to compare with" options=${others} />
      <${Search} name="with" label="Or give its id" />
    </div>
    ${query.with && html`<${Comparison} ids=${[evaluation.id, query.with]} />`}`;
}
