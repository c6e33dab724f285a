// Keeps what a view shows fresh. Polling makes the work the same however many events a second there are.

import { ApiError } from "./api.js";
import { html, useEffect, useState } from "./view.js";

const REFRESH_MS = 2000;
const REST_FACTOR = 5; // A slow load, such as a search through old records, is repeated less often.

/** Have every view load again, as after an action. */
export const refresh = () => dispatchEvent(new Event("refresh"));

/**
 * `load` is given `{previous, show, signal}`: its last value, a way to show a part early, and word that the view is gone.
 * It starts afresh when `key` changes. Once `isDone` holds for its value, only `refresh` repeats it.
 */
export function useLive(load, key = "", { isDone = () => false } = {}) {
  const name = JSON.stringify(key);
  const [state, setState] = useState({});
  useEffect(() => {
    const life = new AbortController();
    const { signal } = life;
    let [value, isWanted, isOver, wake] = [undefined, false, false, () => {}];
    const show = (shown, error) => signal.aborted || setState({ name, value: shown, error });
    const hurry = () => ([isWanted, isOver] = [true, false], wake());
    addEventListener("refresh", hurry, { signal });
    document.addEventListener("visibilitychange", () => wake(), { signal });
    (async () => {
      // One load at a time, so that a slow reply never overwrites a newer one.
      while (!signal.aborted) {
        const began = performance.now();
        isWanted = false;
        if (!isOver && !(document.hidden && value)) {
          try {
            show((value = await load({ previous: value, show, signal })));
            isOver = isDone(value) && !isWanted;
          } catch (error) {
            if (!(error instanceof ApiError) && !signal.aborted) reportError(error);
            if (error.status === 404) value = undefined;
            isOver = error.status >= 400 && error.status < 500 && error.status !== 429 && !error.isRetryable && isDone(value);
            show(value, error);
          }
        }
        if (isWanted || signal.aborted) continue;
        await new Promise((resolve) => {
          wake = resolve;
          if (!isOver) setTimeout(resolve, Math.max(REFRESH_MS, REST_FACTOR * (performance.now() - began)));
        });
      }
    })();
    return () => (life.abort(), wake());
  }, [name]);
  return state.name === name ? state : {};
}

export const ONCE = { isDone: () => true };

/** Shows what `useLive` returns. Its child is a function of the value. */
export function Loaded({ live: { value, error }, children: view }) {
  return html`
    ${error && html`<p class="banner" role="alert">${error.message}</p>`}
    ${value === undefined ? !error && html`<p class="empty">Loading…</p>` : view(value)}`;
}
