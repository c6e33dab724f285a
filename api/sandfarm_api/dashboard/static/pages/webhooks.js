import { Action, Field, tell } from "../parts/actions.js";
import { call, get, path } from "../parts/api.js";
import { badge, chips, code, moment, muted, number } from "../parts/format.js";
import { Card, Heading, Text } from "../parts/layout.js";
import { Loaded, useLive } from "../parts/live.js";
import { Table } from "../parts/table.js";
import { html } from "../parts/view.js";

const COLUMNS = {
  URL: (webhook) => code(webhook.url),
  Status: (webhook) => badge(webhook.is_failing ? "failing" : webhook.delivered ? "ok" : "unused"),
  Events: (webhook) => chips(webhook.events) ?? "all",
  Waiting: (webhook) => number(webhook.waiting),
  Delivered: (webhook) => number(webhook.delivered),
  Dropped: (webhook) => number(webhook.dropped),
  "Last failure": (webhook) => webhook.failed_at && html`${moment(webhook.failed_at)} ${muted(webhook.last_error)}`,
  Actions: (webhook) => html`<${Action} danger label="Delete" title="Delete this webhook?" run=${() => call("DELETE", path`webhooks/${webhook.id}`)}>
    <p>${code(webhook.url)} gets nothing more, and the events that wait for it are dropped.</p>
  <//>`,
};

async function create({ url, events }) {
  const { secret } = await call("POST", "webhooks", { url: url.trim(), events: events.split(/[\s,]+/).filter(Boolean) });
  tell("The webhook's secret", html`<p>It verifies the signatures, and is shown only this once.</p><${Text} label="The secret">${secret}<//>`);
}

export function Webhooks() {
  return html`
    <${Heading} title="Webhooks">
      <${Action} primary label="New webhook" verb="Create" title="Create a webhook" run=${create}>
        <${Field} label="URL" name="url" type="url" required />
        <${Field} label="Events" name="events" hint="Such as job.ended, or sandbox for all of a sandbox's. By default all." />
      <//>
    <//>
    <${Loaded} live=${useLive(() => get("webhooks"))}>${({ data }) => html`
      <${Card}><${Table} columns=${COLUMNS} records=${data} empty="No webhooks yet. A webhook posts this project's events to a URL of yours." /><//>`}<//>`;
}
