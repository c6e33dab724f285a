// Draws a screen, and turns keys into a shell's input.

import { el, fill } from "./dom.js";
import { SCROLLBACK_LINES, Screen } from "./screen.js";
import { Shell } from "./shell.js";

const ROWS = 24;
const CURSOR_KEYS = { ArrowUp: "A", ArrowDown: "B", ArrowRight: "C", ArrowLeft: "D", Home: "H", End: "F" };
const OTHER_KEYS = {
  Enter: "\r",
  Backspace: "\x7f",
  Tab: "\t",
  Escape: "\x1b",
  Delete: "\x1b[3~",
  PageUp: "\x1b[5~",
  PageDown: "\x1b[6~",
};

/** What a key sends, unless it is text or the browser's own. Shift-Tab is left to move the focus out. */
function sequenceOf({ key, ctrlKey, altKey, shiftKey, metaKey, isComposing }, screen) {
  if (metaKey || isComposing || (shiftKey && (ctrlKey || key === "Tab"))) return null;
  if (CURSOR_KEYS[key]) return `\x1b${ctrlKey ? "[1;5" : screen.hasApplicationKeys ? "O" : "["}${CURSOR_KEYS[key]}`;
  if (ctrlKey && !altKey && /^[a-z[\\\] ]$/i.test(key)) return String.fromCharCode(key.charCodeAt(0) & 31);
  if (altKey && !ctrlKey && /^[a-z.]$/.test(key)) return `\x1b${key}`;
  return OTHER_KEYS[key];
}

function styleOf({ color, background, inverse, bold, faint, italic, underline }) {
  return {
    color: (inverse ? (background ?? "var(--terminal)") : color) ?? "",
    background: (inverse ? (color ?? "var(--terminal-text)") : background) ?? "",
    fontWeight: bold ? "bold" : "",
    fontStyle: italic ? "italic" : "",
    opacity: faint ? "0.65" : "",
    textDecoration: underline ? "underline" : "",
  };
}

function drawLine(cells, cursorX) {
  const runs = [];
  cells.forEach(({ text, style, isWide }, x) => {
    const classes = (x === cursorX ? ".cursor" : "") + (isWide ? ".wide" : "");
    const last = runs.at(-1);
    if (last && last.style === style && !last.classes && !classes) last.text += text;
    else runs.push({ text, style, classes });
  });
  return el("div", null, runs.map((run) => el(`span${run.classes}`, { style: styleOf(run.style) }, run.text)));
}

export function terminalPanel(sandboxId) {
  let [shell, screen, isAllowed, isDrawDue] = [null, null, false, false];
  const [history, grid, ruler] = [el("div"), el("div"), el("span.ruler", { ariaHidden: "true" }, "0".repeat(100))];
  const keyboard = el("textarea", { ariaLabel: "Terminal input", autocapitalize: "off", spellcheck: false });
  const view = el("div.terminal", { hidden: true }, ruler, history, grid, keyboard);
  const status = el("span.muted", { role: "status" }, "A login shell. Opening it wakes a sleeping sandbox.");
  const button = el("button.primary", { disabled: true, onclick: () => (shell ? shell.hangUp() : open()) }, "Open terminal");

  function measure() {
    return { cols: Math.max(20, Math.floor((100 * grid.clientWidth) / ruler.offsetWidth)), rows: ROWS };
  }

  function draw() {
    isDrawDue = false;
    const isAtEnd = view.scrollHeight - view.scrollTop - view.clientHeight < 20;
    history.append(...screen.scrolledOff.splice(0).slice(-SCROLLBACK_LINES).map((line) => drawLine(line)));
    for (let surplus = history.childElementCount - SCROLLBACK_LINES; surplus > 0; surplus--) history.firstChild.remove();
    const cursorY = shell && screen.showsCursor ? screen.y : -1;
    fill(grid, screen.lines.map((line, y) => drawLine(line, y === cursorY ? Math.min(screen.x, screen.cols - 1) : -1)));
    if (isAtEnd) view.scrollTop = view.scrollHeight;
  }

  function drawSoon() {
    if (!isDrawDue) requestAnimationFrame(draw);
    isDrawDue = true;
  }

  function type(text) {
    shell?.type(text);
    view.scrollTop = view.scrollHeight;
  }

  function open() {
    [view.hidden, status.textContent, button.textContent] = [false, "connecting…", "Close terminal"];
    history.replaceChildren();
    const size = measure();
    screen = new Screen(size.cols, size.rows, (answer) => shell?.type(answer));
    shell = new Shell({
      output(text) {
        screen.write(text);
        drawSoon();
      },
      status: (text) => (status.textContent = text),
      end(text) {
        [shell, status.textContent, button.textContent, button.disabled] = [null, text, "Open terminal", !isAllowed];
        drawSoon();
      },
    });
    shell.start(sandboxId, size);
    draw();
    keyboard.focus();
  }

  keyboard.onkeydown = (event) => {
    const sequence = shell && sequenceOf(event, screen);
    if (!sequence) return;
    event.preventDefault();
    type(sequence);
  };
  const takeText = ({ isComposing }) => {
    if (isComposing) return;
    type(keyboard.value);
    keyboard.value = "";
  };
  for (const name of ["input", "compositionend"]) keyboard.addEventListener(name, takeText);
  keyboard.onpaste = (event) => {
    event.preventDefault();
    const text = event.clipboardData.getData("text").replace(/\r?\n/g, "\r").replaceAll("\x1b", "");
    type(screen.bracketsPaste ? `\x1b[200~${text}\x1b[201~` : text);
  };
  view.onclick = () => getSelection().isCollapsed && keyboard.focus({ preventScroll: true });

  const widths = new ResizeObserver(() => {
    const size = shell && measure();
    if (!size?.cols || size.cols === screen.cols) return;
    screen.resize(size.cols, size.rows);
    shell.resize(size);
    drawSoon();
  });
  widths.observe(grid);

  return {
    node: el("section.card", null, el("div.toolbar", null, el("h2", null, "Terminal"), status, button), view),
    allow(canOpen) {
      isAllowed = canOpen;
      button.disabled = !canOpen && !shell;
    },
    close() {
      widths.disconnect();
      shell?.hangUp();
    },
  };
}
