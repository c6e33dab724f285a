import { Card, Empty } from "../../parts/layout.js";
import { html, useEffect, useRef, useState } from "../../parts/view.js";
import { Shell } from "./shell.js";

const SCROLLBACK_LINES = 5000;

/** Returns what closes it. */
async function attach(node, sandboxId, listener) {
  const [xterm, { FitAddon }] = await Promise.all([import("sandfarm/vendor/xterm.mjs"), import("sandfarm/vendor/addon-fit.mjs")]);
  const { fontFamily, backgroundColor: background, color: foreground } = getComputedStyle(node);
  const terminal = new xterm.Terminal({
    fontFamily,
    fontSize: 13,
    theme: { background, foreground },
    minimumContrastRatio: 4.5,
    scrollback: SCROLLBACK_LINES,
    reflowCursorLine: true,
    linkHandler: { activate() {} }, // The sandbox would choose where a link leads.
  });
  const fitting = new FitAddon();
  terminal.loadAddon(fitting);
  terminal.open(node);
  fitting.fit();
  const shell = new Shell({ ...listener, output: (data, done) => terminal.write(data, done) });
  terminal.onData((text) => shell.type(new TextEncoder().encode(text)));
  terminal.onBinary((text) => shell.type(Uint8Array.from(text, (character) => character.charCodeAt(0))));
  terminal.onResize(({ cols, rows }) => shell.resize({ cols, rows }));
  terminal.attachCustomKeyEventHandler((event) => {
    const isCopy = event.ctrlKey && event.key === "c" && terminal.hasSelection();
    if (isCopy && event.type === "keydown") setTimeout(() => terminal.clearSelection());
    return !isCopy && !(event.shiftKey && event.key === "Tab");
  });
  const watching = new ResizeObserver(() => fitting.fit());
  watching.observe(node);
  terminal.focus();
  shell.start(sandboxId, { cols: terminal.cols, rows: terminal.rows });
  const hangUp = () => shell.hangUp();
  addEventListener("pagehide", hangUp);
  return () => {
    removeEventListener("pagehide", hangUp);
    hangUp();
    watching.disconnect();
    terminal.dispose();
  };
}

function Screen({ sandboxId, listener }) {
  const node = useRef();
  useEffect(() => {
    const attached = attach(node.current, sandboxId, listener).catch((error) => listener.end(error.message));
    return () => attached.then((close) => close?.());
  }, []);
  return html`<div class="console"><div ref=${node} /></div>`;
}

export function Terminal({ sandbox }) {
  const [{ opened, status, isOver }, setState] = useState({ opened: 0, isOver: true });
  const report = (changes) => setState((now) => (now.opened === opened ? { ...now, ...changes } : now));
  const listener = {
    status: (text) => report({ status: text }),
    end: (text) => report({ status: text, isOver: true }),
  };
  const isAlive = Boolean(sandbox.started_at) && !sandbox.end_reason;
  const tools = html`
    <span role="status" class="muted">${isOver || sandbox.state !== "paused" ? status : "asleep: type to wake it"}</span>
    ${isOver && isAlive && html`<button class="primary" onClick=${() => setState({ opened: opened + 1, status: "connecting…" })}>Open terminal</button>`}`;
  return html`<${Card} title="Terminal" tools=${tools}>
    ${opened
      ? html`<${Screen} key=${opened} sandboxId=${sandbox.id} listener=${listener} />`
      : html`<${Empty}>${isAlive ? "It runs a login shell until you leave this page. Shift-Tab moves the focus out of it." : "This sandbox is not running."}<//>`}
  <//>`;
}
