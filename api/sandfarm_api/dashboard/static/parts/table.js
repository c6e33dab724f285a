// Tables, and the API's lists in them.

import { get } from "./api.js";
import { number, spaced } from "./format.js";
import { cell, Empty } from "./layout.js";
import { Loaded, useLive } from "./live.js";
import { currentRoute, go, withQuery } from "./route.js";
import { html, useRef, useState } from "./view.js";

const PAGE_SIZE = 50;
const FREE_AFTER_ACTION_MS = 1500;

// After an action of the user's own, its effect is to be shown.
let freeUntil = 0;
addEventListener("refresh", () => (freeUntil = performance.now() + FREE_AFTER_ACTION_MS));

/** While the pointer or the keyboard is in a table, no rows move, so that a click lands where it was aimed. */
export function isHeld() {
  const pointed = matchMedia("(hover: hover)").matches ? ":hover" : ":active";
  return performance.now() > freeUntil && Boolean(document.querySelector(`.table${pointed}, .table :focus-visible`));
}

/** `columns` is `{heading: record => cell}`. On a phone, each row becomes a block of headings and cells. */
export function Table({ columns, records, empty, keyOf = (record) => record.id ?? record.name }) {
  const [shown, [, redraw]] = [useRef([]), useState()];
  const latest = new Map(records.map((record) => [keyOf(record), record]));
  shown.current = shown.current.length && isHeld() ? shown.current.map((old) => latest.get(keyOf(old)) ?? old) : records;
  if (!shown.current.length) return html`<${Empty}>${empty}<//>`;
  const isBehind = records.length !== shown.current.length || records.some((record, at) => record !== shown.current[at]);
  const entries = Object.entries(columns);
  const row = (record) => html`<tr key=${keyOf(record)} class=${latest.has(keyOf(record)) ? "" : "stale"}>
    ${entries.map(([name, show]) => html`<td data-label=${name}><div>${cell(show(record))}</div></td>`)}
  </tr>`;
  const catchUp = () => setTimeout(() => redraw({}));
  return html`<div class="table" onPointerLeave=${catchUp} onFocusOut=${catchUp}>
    <table>
      <thead><tr>${entries.map(([name]) => html`<th scope="col">${name}</th>`)}</tr></thead>
      <tbody>${shown.current.map(row)}</tbody>
    </table>
    ${isBehind && html`<span class="held">Paused while you are in the table. Hatched rows are out of date.</span>`}
  </div>`;
}

/** The API examines only so many records for a page, so a rare match takes several requests. */
export async function search(route, query, { previous, show, signal }, maxRequests = Infinity) {
  const page = { data: [], next_cursor: query.cursor };
  for (let requests = 1; ; requests++) {
    const reply = await get(route, { ...query, limit: query.limit - page.data.length, cursor: page.next_cursor });
    Object.assign(page, { data: [...page.data, ...reply.data], next_cursor: reply.next_cursor });
    if (!page.next_cursor || page.data.length >= query.limit || requests >= maxRequests || signal.aborted) return page;
    if (!previous) show?.({ ...page, isPartial: true });
  }
}

/** One page of a list. Its cursor is in the address, so a view has only one of these. */
export function List({ route, query, limit = PAGE_SIZE, options, rows: Rows = Table, empty, nothing = "Nothing matches.", ...table }) {
  const { cursor, ...filters } = currentRoute().query;
  const wanted = { ...query, cursor, limit };
  const live = useLive((context) => search(route, wanted, context), [route, wanted], options);
  const isFiltered = cursor || Object.values(filters).some(Boolean);
  return html`<${Loaded} live=${live}>${({ data, next_cursor: next, isPartial }) => html`
    ${(data.length > 0 || !isPartial) && html`<${Rows} records=${data} empty=${isFiltered ? nothing : empty} ...${table} />`}
    ${isPartial && html`<${Empty}>Searching further… ${number(data.length)} found so far.<//>`}
    ${!isPartial && (cursor || next) && html`<nav class="pager" aria-label="Pages">
      ${cursor && html`<a class="button" href=${withQuery({})}>First page</a>`}
      ${next && html`<a class="button" href=${withQuery({ cursor: next })}>Next page</a>`}
    </nav>`}`}<//>`;
}

/** Sets a filter in the address. `options` are values, or `[value, text]`. */
export function Choice({ name, label = name, any = `Any ${label}`, options }) {
  const value = currentRoute().query[name] ?? "";
  const pairs = [["", any], ...options.map((option) => (Array.isArray(option) ? option : [option, spaced(option)]))];
  if (!pairs.some(([known]) => known === value)) pairs.push([value, value]);
  return html`<select aria-label=${label} onChange=${({ target }) => go(withQuery({ [name]: target.value }))}>
    ${pairs.map(([each, text]) => html`<option key=${each} value=${each} selected=${each === value}>${text}</option>`)}
  </select>`;
}

export function Search({ name = "search", label = "Search by id, label or template" }) {
  const applied = currentRoute().query[name] ?? "";
  const [draft, setDraft] = useState({});
  const text = draft.over === applied ? draft.text : applied;
  function apply(event) {
    event.preventDefault();
    setDraft({});
    go(withQuery({ [name]: text.trim() }));
  }
  return html`<form role="search" onSubmit=${apply}>
    <input type="search" aria-label=${label} placeholder=${label} value=${text}
      onInput=${({ target }) => setDraft({ over: applied, text: target.value })} />
    <button>Search</button>
  </form>`;
}
