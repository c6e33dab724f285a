// What only a sandbox's agent knows. Asking counts as use, so it is done once, and never wakes a sandbox.

import { Action, tell } from "../../parts/actions.js";
import { call, get, path } from "../../parts/api.js";
import { code, moment } from "../../parts/format.js";
import { Card, Empty, Text } from "../../parts/layout.js";
import { Loaded, ONCE, refresh, useLive } from "../../parts/live.js";
import { Table } from "../../parts/table.js";
import { html } from "../../parts/view.js";

const [SIGKILL, SIGTERM] = [9, 15];

const takesCalls = ({ state, pending }) => state === "running" && (!pending || pending === "sandbox.checkpoint");

export const inside = (Tab, what) => (properties) => {
  const { state } = properties.sandbox;
  if (takesCalls(properties.sandbox)) return html`<${Tab} ...${properties} />`;
  const advice = state === "paused" || state === "suspended" ? "Wake it to see its" : "Only a running sandbox shows its";
  return html`<${Card}><${Empty}>This sandbox is ${state === "running" ? "busy" : state}. ${advice} ${what}.<//><//>`;
};

export const Refresh = () => html`<button onClick=${refresh}>Refresh</button>`;

function Listed({ title, route, part, ...table }) {
  return html`<${Card} title=${title} tools=${html`<${Refresh} />`}>
    <${Loaded} live=${useLive(() => get(`${route}/${part}`), "", ONCE)}>${({ data }) => html`<${Table} records=${data} ...${table} />`}<//>
  <//>`;
}

export function Processes({ route }) {
  const signal = (command, label, number, effect) => html`<${Action} danger label=${label} title="${label} this command?"
    run=${() => call("POST", route + path`/commands/${command.session_id}/signal`, { signal: number })}>
    <${Text} label="Command">${command.command}<//><p>${effect}</p>
  <//>`;
  const columns = {
    PID: (command) => command.pid,
    Command: (command) => code(command.command),
    User: (command) => command.user,
    Started: (command) => moment(command.started_at),
    Actions: (command) => html`<div class="buttons">
      ${signal(command, "Stop", SIGTERM, "Its process group gets SIGTERM.")}
      ${signal(command, "Kill", SIGKILL, "Its whole process tree ends at once.")}
    </div>`,
  };
  return html`<${Listed} title="Running commands" route=${route} part="processes" columns=${columns}
    keyOf=${(command) => command.session_id} empty="No command is running." />`;
}

export function Ports({ route }) {
  async function showLink(port) {
    const access = await call("POST", `${route}/ports/${port}/token`, {});
    const headers = Object.entries(access.headers).map((pair) => pair.join(": ")).join("\n");
    tell(`Port ${port}`, html`<p>This works until ${moment(access.expires_at)}.</p>${access.link
      ? html`<p><a href=${access.link} target="_blank" rel="noopener noreferrer">Open port ${port} in a new tab</a></p>`
      : html`<p>The farm has no port domain. Send these headers to the API's own address:</p><${Text} label="Headers">${headers}<//>`}`);
  }
  const columns = {
    Port: ({ port }) => port,
    Listening: ({ listening }) => (listening ? "yes" : "no"),
    Access: (each) => (each.public ? html`public ${code(each.url)}` : "needs a token"),
    Actions: ({ port, public: isPublic }) => html`<div class="buttons">
      <${Action} label="Get a link" run=${() => showLink(port)} />
      ${isPublic
        ? html`<${Action} label="Make private" run=${() => call("DELETE", `${route}/ports/${port}/public`)} />`
        : html`<${Action} label="Make public" title="Make port ${port} public?" run=${() => call("PUT", `${route}/ports/${port}/public`)}>
            <p>Anyone who has its address can send it requests.</p>
          <//>`}
    </div>`,
  };
  return html`<${Listed} title="Ports" route=${route} part="ports" columns=${columns} keyOf=${({ port }) => port} empty="Nothing is listening." />`;
}
