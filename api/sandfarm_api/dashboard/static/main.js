// Signing in, and choosing a page by the address.

import { Evaluation, Evaluations } from "./pages/evaluations.js";
import { Host, Hosts } from "./pages/hosts.js";
import { Job, Jobs } from "./pages/jobs.js";
import { Operation, Operations } from "./pages/operations.js";
import { Overview } from "./pages/overview.js";
import { Project, Projects } from "./pages/projects.js";
import { Sandbox, Sandboxes } from "./pages/sandboxes.js";
import { Snapshot, Snapshots } from "./pages/snapshots.js";
import { Build, Builds, Template, Templates } from "./pages/templates.js";
import { Volume, Volumes } from "./pages/volumes.js";
import { Webhooks } from "./pages/webhooks.js";
import { Dialog } from "./parts/actions.js";
import { session } from "./parts/api.js";
import { capitalized, code, link } from "./parts/format.js";
import { NotFound } from "./parts/record.js";
import { currentRoute } from "./parts/route.js";
import { html, render, useEffect, useEvent, useRef, useState } from "./parts/view.js";

// Each section's list, and the page of one of its records.
const SECTIONS = {
  overview: [Overview],
  sandboxes: [Sandboxes, Sandbox],
  jobs: [Jobs, Job],
  evaluations: [Evaluations, Evaluation],
  templates: [Templates, Template],
  builds: [Builds, Build],
  snapshots: [Snapshots, Snapshot],
  volumes: [Volumes, Volume],
  operations: [Operations, Operation],
  hosts: [Hosts, Host],
  webhooks: [Webhooks],
  projects: [Projects, Project],
};
const WITH_TABS = ["sandboxes", "jobs", "evaluations", "templates"];

const Brand = () => html`<div class="brand"><img src="dashboard/icon.svg" alt="" />Sandfarm</div>`;

function Frame() {
  const [{ place, section, id, tab, query }, setRoute] = useState(currentRoute);
  const [main, page] = [useRef(), `${section}/${id}`];
  useEvent(window, "hashchange", () => setRoute(currentRoute()));
  const isClosed = (name) => (name === "hosts" && !session.isOperator) || (name === "webhooks" && session.isReadOnly);
  const Page = Object.hasOwn(SECTIONS, section) && (!tab || WITH_TABS.includes(section)) && SECTIONS[section][id ? 1 : 0];
  useEffect(() => {
    document.title = `${Page ? id || capitalized(section) : "Not found"} · Sandfarm`;
    main.current.focus({ preventScroll: true }); // so that a keyboard goes on from the new page
    scrollTo(0, 0);
  }, [page]);
  const item = (name) => html`<a href="#${name}" aria-current=${name === section ? "page" : null}>${capitalized(name)}</a>`;
  return html`<div id="app">
    <aside>
      <${Brand} />
      <nav aria-label="Sections">${Object.keys(SECTIONS).filter((name) => !isClosed(name)).map(item)}</nav>
      <footer>
        <span>${link("projects", session.project, session.project)} · ${session.role}</span>
        <button onClick=${() => session.end()}>Sign out</button>
      </footer>
    </aside>
    <main ref=${main} tabindex="-1">
      ${Page
        ? html`<${Page} key=${page} query=${query} />`
        : html`<${NotFound}>There is no page called ${code(place)}. <a href="#overview">Go to the overview</a><//>`}
    </main>
    <${Dialog} />
  </div>`;
}

function App() {
  const [{ isIn, refusal }, setState] = useState({ isIn: session.key ? null : false });
  const enter = (key) =>
    session.begin(key).then(() => setState({ isIn: true }), (error) => setState({ isIn: false, refusal: error.message }));
  useEvent(window, "signout", ({ detail }) => setState({ isIn: false, refusal: detail }));
  useEffect(() => void (session.key && enter(session.key)), []);
  function submit(event) {
    event.preventDefault();
    const key = event.target.elements.key.value.trim();
    return /^[!-~]+$/.test(key) ? enter(key) : session.end("That is not an API key.");
  }
  if (isIn !== false) return isIn && html`<${Frame} />`;
  return html`<main><form id="sign-in" class="card" onSubmit=${submit}>
    <h1><${Brand} /></h1>
    <label class="field">API key<input name="key" type="password" autocomplete="off" required autofocus /></label>
    <p id="refusal" role="alert">${refusal}</p>
    <button class="primary">Sign in</button>
    <p class="muted"><code>sandfarm env</code> shows a local farm's key. It is kept only in this tab.</p>
  </form></main>`;
}

render(html`<${App} />`, document.getElementById("root"));
