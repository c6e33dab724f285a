import { Action, Download, Field } from "../../parts/actions.js";
import { ApiError, call, get, NO_WAKE, send } from "../../parts/api.js";
import { bytes, code, moment, muted } from "../../parts/format.js";
import { Card, Empty, Text } from "../../parts/layout.js";
import { Loaded, ONCE, useLive } from "../../parts/live.js";
import { withQuery } from "../../parts/route.js";
import { List } from "../../parts/table.js";
import { html } from "../../parts/view.js";
import { Refresh } from "./inside.js";

const PREVIEW_BYTES = 512 << 10;

// An address cannot hold a name that is not UTF-8, and would lead to another file.
const fileLink = (path, text) => (path.isWellFormed() ? html`<a href=${withQuery({ path })}>${text}</a>` : text);
const joined = (folder, name) => `${folder.replace(/\/$/, "")}/${name}`;

function breadcrumbs(path) {
  const names = path.split("/").filter(Boolean);
  const crumbs = names.map((name, at) => html` / ${fileLink(`/${names.slice(0, at + 1).join("/")}`, name)}`);
  return html`${fileLink("/", "Root")}${crumbs}`;
}

/** The size that a file reports may be wrong, as in /proc, so reading stops by itself. */
async function beginning(route, path, signal) {
  const reader = (await send(`${route}/files`, { path }, { headers: NO_WAKE, signal })).body.getReader();
  const read = () => reader.read().catch(() => Promise.reject(new ApiError("the file could not be read to its end", 400)));
  const blocks = [];
  for (let size = 0, part; size <= PREVIEW_BYTES && !(part = await read()).done; size += part.value.length) blocks.push(part.value);
  reader.cancel();
  const whole = new Blob(blocks);
  return { text: await whole.slice(0, PREVIEW_BYTES).text(), isCut: whole.size > PREVIEW_BYTES };
}

function Preview({ route, entry }) {
  if (entry.type !== "file") return html`<${Empty}>This is neither a file nor a folder.<//>`;
  return html`<${Loaded} live=${useLive(({ signal }) => beginning(route, entry.path, signal), entry.path, ONCE)}>${({ text, isCut }) =>
    !text || text.includes("\0")
      ? html`<${Empty}>${text ? "This file is not text." : "This file is empty."}<//>`
      : html`<${Text} label=${entry.name}>${text}${isCut && muted("\n[Only the start is shown.]")}<//>`}<//>`;
}

function Folder({ route, entry: folder }) {
  const columns = {
    Name: ({ path, name, type, symlink_target: target }) =>
      html`${fileLink(path, type === "directory" ? `${name}/` : name)} ${target && muted(`→ ${target}`)}`,
    Size: (entry) => entry.type === "file" && bytes(entry.size),
    Owner: (entry) => entry.owner,
    Modified: (entry) => moment(entry.modified_at),
    Actions: ({ path, type }) => path.isWellFormed() && html`<${Action} danger label="Delete" title=${html`Delete ${code(path)}?`}
      run=${() => call("DELETE", `${route}/files`, null, { query: { path, recursive: type === "directory" } })}>
      <p>${type === "directory" && "All that it holds goes with it. "}This cannot be undone.</p>
    <//>`,
  };
  return html`<${List} route="${route}/files/entries" query=${{ path: folder.path }} limit=${200} options=${ONCE}
    columns=${columns} empty="This folder is empty." nothing="This folder is empty." />`;
}

function tools(route, { type, name, path }) {
  if (type === "file") return html`<${Download} name=${name} route="${route}/files" query=${{ path }} />`;
  async function upload({ file }) {
    if (!file.name) throw new ApiError("choose a file");
    await send(`${route}/files`, { path: joined(path, file.name) }, { method: "PUT", body: file });
  }
  return type === "directory" && html`
    <${Action} label="Upload" title="Upload a file" run=${upload}>
      <${Field} label="File" name="file" type="file" required hint="It replaces any file of that name in ${path}." />
    <//>
    <${Download} label="Download as tar" name="${name || "root"}.tar" route="${route}/files/archive" query=${{ path }} />`;
}

export function Files({ route, query }) {
  const path = query.path || ".";
  const live = useLive(() => get(`${route}/files/entry`, { path, follow_symlinks: true }), path, ONCE);
  return html`<${Card} title=${breadcrumbs(live.value?.path ?? query.path ?? "")} tools=${html`${live.value && tools(route, live.value)}<${Refresh} />`}>
    <${Loaded} live=${live}>${(entry) => html`<${entry.type === "directory" ? Folder : Preview} route=${route} entry=${entry} />`}<//>
  <//>`;
}
