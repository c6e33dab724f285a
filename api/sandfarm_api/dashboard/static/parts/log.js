// Text that grows, of which only the end is kept.

import { html, useLayoutEffect, useRef } from "./view.js";

export const KEPT_CHARS = 200_000;
const COLOURS_AND_MOVES = /\x1b\[[0-?]*[ -/]*[@-~]/g;

export function grown({ text = "", isCut = false } = {}, more) {
  const whole = text + more;
  return { text: whole.slice(-KEPT_CHARS), isCut: isCut || whole.length > KEPT_CHARS };
}

/** It follows the end, unless the reader has scrolled away from it. */
export function Log({ label, text, isCut, empty }) {
  const [node, isAtEnd] = [useRef(), useRef(true)];
  useLayoutEffect(() => {
    if (isAtEnd.current && node.current) node.current.scrollTop = node.current.scrollHeight;
  }, [text]);
  if (!text) return html`<p class="empty">${empty}</p>`;
  const noteScroll = ({ target }) => (isAtEnd.current = target.scrollHeight - target.scrollTop - target.clientHeight < 8);
  return html`<pre ref=${node} tabindex="0" role="group" aria-label=${label} onScroll=${noteScroll}>
    ${isCut && html`<span class="muted">${"[Only the end is shown.]\n"}</span>`}${text.replace(COLOURS_AND_MOVES, "")}
  </pre>`;
}
