// Buttons that change something, and the one dialog in which they ask. It outlives the row that opened it.

import { download, session } from "./api.js";
import { refresh } from "./live.js";
import { html, useEvent, useLayoutEffect, useRef, useState } from "./view.js";

const open = (question) => dispatchEvent(new CustomEvent("ask", { detail: question }));

/** Shows something that must be read, such as a new key. */
export const tell = (title, body) => open({ title, body });

/**
 * With a `title` it asks first, showing its children, and `run` gets the values of their fields by name.
 * `preview` fetches more to show. A key that could not do it gets no button.
 */
export function Action({ label, title, verb = label, danger, primary, isRead, preview, run, children }) {
  const [isBusy, setBusy] = useState(false);
  if (session.isReadOnly && !isRead) return null;
  async function begin() {
    if (isBusy) return;
    setBusy(true);
    try {
      if (title) open({ title, verb, danger, run, body: [children, await preview?.()] });
      else await run().finally(() => isRead || refresh());
    } catch (error) {
      open({ title: `${label} failed`, error });
    }
    setBusy(false);
  }
  const look = danger ? "danger" : primary ? "primary" : "";
  return html`<button class=${look} aria-disabled=${isBusy} onClick=${begin}>${label}${title && "…"}</button>`;
}

export function Download({ label = "Download", name, route, query }) {
  return html`<${Action} isRead label=${label} run=${() => download(name, route, query)} />`;
}

export function Field({ label, hint, options, ...input }) {
  const control = options
    ? html`<select ...${input}>${options.map((option) => html`<option>${option}</option>`)}</select>`
    : html`<input autocomplete="off" ...${input} />`;
  return html`<label class="field">${label}${control}${hint && html`<small class="muted">${hint}</small>`}</label>`;
}

export function Dialog() {
  const [question, setQuestion] = useState(null);
  const dialog = useRef();
  useEvent(window, "ask", ({ detail }) => setQuestion({ ...detail, id: Symbol() }));
  useEvent(window, "hashchange", () => question?.run && dialog.current?.close());
  useLayoutEffect(() => dialog.current?.showModal(), [question?.id]);
  if (!question) return null;
  const { id, title, body, verb, danger, run, error, isBusy } = question;
  const amend = (changes) => setQuestion((now) => (now?.id === id ? { ...now, ...changes } : now));
  async function submit(event) {
    event.preventDefault();
    if (isBusy) return;
    const node = dialog.current;
    amend({ isBusy: true, error: null });
    try {
      await run(Object.fromEntries(new FormData(event.target)));
      node.close();
    } catch (failure) {
      if (node.open) amend({ isBusy: false, error: failure });
      else open({ title: `${verb} failed`, error: failure });
    }
    refresh();
  }
  return html`<dialog key=${id} ref=${dialog} class="card" aria-labelledby="question"
    onClose=${() => setQuestion((now) => (now?.id === id ? null : now))}>
    <form onSubmit=${submit}>
      <h2 id="question">${title}</h2>
      ${body}
      ${error && html`<p class="banner" role="alert">${error.message}</p>`}
      <div class="buttons">
        <button type="button" onClick=${() => dialog.current.close()}>Close</button>
        ${run && html`<button class=${danger ? "danger solid" : "primary"} aria-disabled=${Boolean(isBusy)}>${isBusy ? "Working…" : verb}</button>`}
      </div>
    </form>
  </dialog>`;
}
