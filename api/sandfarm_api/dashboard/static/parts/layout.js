// The parts that pages are made of.

import { path } from "./api.js";
import { capitalized, code, muted } from "./format.js";
import { currentRoute } from "./route.js";
import { html } from "./view.js";

export const cell = (value) => (value === 0 ? "0" : value || muted("–"));

export const Heading = ({ title, children }) => html`<header><h1 tabindex="-1">${title}</h1>${children}</header>`;

/** Of one record's page. */
export function Title({ noun, name, status, children }) {
  return html`<${Heading} title=${html`${noun} ${code(name)} ${status}`}>${children}<//>`;
}

export function Card({ title, tools, children }) {
  return html`<section class="card">
    ${(title || tools) && html`<div class="toolbar">${title && html`<h2>${title}</h2>`}${tools}</div>`}${children}
  </section>`;
}

export const Empty = ({ children }) => html`<p class="empty">${children}</p>`;
export const Banner = ({ calm, children }) => html`<p class="banner ${calm ? "calm" : ""}">${children}</p>`;
export const NeedsMember = ({ what }) => html`<${Card}><${Empty}>A read-only key cannot see ${what}.<//><//>`;

export function Tile({ title, value, href, isBad, children }) {
  return html`<section class="card tile">
    <h2>${href ? html`<a href=${href}>${title}</a>` : title}</h2>
    <strong class=${isBad ? "bad" : ""}>${value}</strong>${children}
  </section>`;
}

/** `facts` is `{name: record => value}`. */
export function Facts({ facts, of: record }) {
  const items = Object.entries(facts).map(([name, show]) => html`<div><dt>${name}</dt><dd>${cell(show(record))}</dd></div>`);
  return html`<dl class="card facts">${items}</dl>`;
}

export const without = (columns, ...names) => Object.fromEntries(Object.entries(columns).filter(([name]) => !names.includes(name)));

export const Text = ({ label, children }) => html`<pre tabindex="0" role="group" aria-label=${label}>${children}</pre>`;

/** `tabs` is `{name: Component}`, and the first is the default. Each gets the other properties. */
export function Tabs({ tabs, ...properties }) {
  const { section, id, tab, query } = currentRoute();
  const names = Object.keys(tabs);
  const chosen = tab || names[0];
  const item = (name) =>
    html`<a href=${path`#${section}/${id}/${name}`} aria-current=${name === chosen ? "page" : null}>${capitalized(name)}</a>`;
  return html`
    <nav class="tabs" aria-label="Parts of this page">${names.map(item)}</nav>
    ${names.includes(chosen)
      ? html`<${tabs[chosen]} key=${chosen} query=${query} ...${properties} />`
      : html`<${Banner}>This page has no part called ${code(chosen)}.<//>`}`;
}
