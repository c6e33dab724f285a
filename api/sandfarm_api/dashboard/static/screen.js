// The part of xterm that shells, pagers and editors use. It only keeps a grid of cells, and its input is hostile:
// every count is bounded, and titles, links and clipboard requests are skipped.

export const SCROLLBACK_LINES = 1000;
const MAX_SEQUENCE = 128;
const MAX_CELL_LENGTH = 16;
const TAB = 8;
const PLAIN = Object.freeze({});
const ZERO_WIDTH = /[\p{Mn}\p{Me}\p{Cf}]/u;
const WIDE = /[\u1100-\u115f\u2e80-\ua4cf\uac00-\ud7a3\uf900-\ufaff\ufe30-\ufe6f\uff00-\uff60\uffe0-\uffe6\u{20000}-\u{3fffd}\p{Emoji_Presentation}]/u;
const LINE_DRAWING = { j: "┘", k: "┐", l: "┌", m: "└", n: "┼", q: "─", t: "├", u: "┤", v: "┴", w: "┬", x: "│" };
const BASIC_COLORS = "1c1f26 f07178 8fd18a e5c07b 6fb3f2 c792ea 6ed0d8 d6dae3 6b7385 ff8b92 a9e5a4 ffd88f 93c9ff dcb0ff 92e6ec ffffff".split(" ");
const ATTRIBUTES = {
  1: { bold: true },
  2: { faint: true },
  3: { italic: true },
  4: { underline: true },
  7: { inverse: true },
  22: { bold: false, faint: false },
  23: { italic: false },
  24: { underline: false },
  27: { inverse: false },
  39: { color: null },
  49: { background: null },
};

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const rgb = (red = 0, green = 0, blue = 0) => `rgb(${red} ${green} ${blue})`;

function indexedColor(index = 0) {
  if (index < 16) return `#${BASIC_COLORS[index]}`;
  if (index >= 232) return rgb(...Array(3).fill(8 + 10 * (index - 232)));
  return rgb(...[36, 6, 1].map((step) => Math.floor((index - 16) / step) % 6).map((level) => level && 55 + 40 * level));
}

function restyled(style, codes) {
  while (codes.length) {
    const code = codes.shift();
    const [tens, digit] = [Math.floor(code / 10), code % 10];
    const layer = tens === 3 || tens === 9 ? "color" : "background";
    if (code === 0) style = PLAIN;
    else if (code === 38 || code === 48) {
      style = { ...style, [layer]: codes.shift() === 5 ? indexedColor(codes.shift()) : rgb(...codes.splice(0, 3)) };
    } else if ([3, 4, 9, 10].includes(tens) && digit < 8) {
      style = { ...style, [layer]: indexedColor(digit + (tens > 4 ? 8 : 0)) };
    } else style = { ...style, ...ATTRIBUTES[code] };
  }
  return style;
}

export class Screen {
  scrolledOff = []; // for the view to take
  #sequence = null; // what has come of an escape sequence
  #isInString = false;
  #answer;

  /** `answer` sends text back to the program. */
  constructor(cols, rows, answer) {
    [this.cols, this.rows, this.#answer] = [cols, rows, answer];
    this.#reset();
  }

  write(text) {
    for (const character of text) {
      if (character === "\x1b") [this.#sequence, this.#isInString] = ["", false];
      else if (this.#isInString) this.#isInString = !"\x07\x18".includes(character);
      else if (character < " ") this.#control(character);
      else if (this.#sequence !== null) this.#continueSequence(character);
      else if (character < "\x7f" || character > "\x9f") this.#print(character);
    }
  }

  resize(cols, rows) {
    const surplus = Math.max(0, this.y + 1 - rows);
    if (!this.mainLines) this.scrolledOff.push(...this.lines.slice(0, surplus));
    [this.cols, this.rows, this.top, this.bottom] = [cols, rows, 0, rows - 1];
    const fitted = (lines) => this.#blankLines(rows).map((blank, y) => blank.map((cell, x) => lines[y]?.[x] ?? cell));
    this.lines = fitted(this.lines.slice(surplus));
    this.mainLines &&= fitted(this.mainLines);
    this.#moveTo(this.x, this.y - surplus);
  }

  #reset() {
    Object.assign(this, { x: 0, y: 0, top: 0, bottom: this.rows - 1, style: PLAIN, mainLines: null, drawsLines: false });
    Object.assign(this, { showsCursor: true, wraps: true, inserts: false, hasApplicationKeys: false, bracketsPaste: false });
    this.saved = { x: 0, y: 0, style: PLAIN };
    this.lines = this.#blankLines(this.rows);
  }

  #blanks(count) {
    return Array(count).fill({ text: " ", style: this.style.background ? { background: this.style.background } : PLAIN });
  }

  #blankLines(count) {
    return Array.from({ length: count }, () => this.#blanks(this.cols));
  }

  #moveTo(x, y) {
    [this.x, this.y] = [clamp(x, 0, this.cols - 1), clamp(y, 0, this.rows - 1)];
  }

  /** After the last column `x` equals `cols`: the line wraps only when more comes. */
  #print(character) {
    const isAscii = character < "\x7f";
    if (!isAscii && ZERO_WIDTH.test(character)) {
      const base = this.lines[this.y][this.x - 1];
      if (base?.text.length < MAX_CELL_LENGTH) this.lines[this.y][this.x - 1] = { ...base, text: base.text + character };
      return;
    }
    const width = !isAscii && WIDE.test(character) ? 2 : 1;
    if (this.x + width > this.cols) {
      this.x = this.wraps ? 0 : this.cols - width;
      if (this.wraps) this.#lineFeed();
    }
    if (this.inserts) this.#insertBlanks(width);
    const [line, text] = [this.lines[this.y], (this.drawsLines && LINE_DRAWING[character]) || character];
    line[this.x++] = { text, style: this.style, isWide: width === 2 };
    if (width === 2) line[this.x++] = { text: "", style: this.style };
    this.lastPrinted = character;
  }

  #control(character) {
    if (character === "\r") this.x = 0;
    else if (character === "\b") this.#moveTo(Math.min(this.x, this.cols - 1) - 1, this.y);
    else if (character === "\t") this.#moveTo(this.x + TAB - (this.x % TAB), this.y);
    else if ("\n\v\f".includes(character)) this.#lineFeed();
    else if (character === "\x18") this.#sequence = null;
  }

  #lineFeed() {
    if (this.y !== this.bottom) return this.#moveTo(this.x, this.y + 1);
    if (this.top === 0 && !this.mainLines) this.scrolledOff.push(this.lines[0]);
    if (this.scrolledOff.length > 2 * SCROLLBACK_LINES) this.scrolledOff.splice(0, SCROLLBACK_LINES);
    this.#moveTo(this.x, this.y);
    this.#scroll(this.top, 1);
  }

  /** Move the lines from `first` to the bottom margin up, or with a negative count down. */
  #scroll(first, count) {
    if (first < this.top || first > this.bottom) return;
    const blanks = this.#blankLines(Math.min(Math.abs(count), this.bottom + 1 - first));
    const last = this.bottom + 1 - blanks.length;
    this.lines.splice(count > 0 ? first : last, blanks.length);
    this.lines.splice(count > 0 ? last : first, 0, ...blanks);
  }

  #insertBlanks(count) {
    this.lines[this.y].splice(this.x, 0, ...this.#blanks(count));
    this.lines[this.y].length = this.cols;
  }

  #erase(from, to) {
    this.lines[this.y].fill(this.#blanks(1)[0], from, to);
  }

  #save() {
    this.saved = { x: this.x, y: this.y, style: this.style };
  }

  #restore() {
    this.style = this.saved.style;
    this.#moveTo(this.saved.x, this.saved.y);
  }

  #continueSequence(character) {
    const sofar = this.#sequence;
    const isControlSequence = sofar[0] === "[";
    if (character < (isControlSequence ? "@" : "0") || (!sofar && character === "[")) {
      if (sofar.length < MAX_SEQUENCE) this.#sequence += character;
      return;
    }
    this.#sequence = null;
    if (!isControlSequence) return this.#escape(sofar + character);
    const [, mark, numbers] = sofar.match(/^\[(\??)([\d;]*)$/) ?? [];
    const values = numbers?.split(";").map(Number);
    if (values && !mark) this.#command(character, values);
    else if (values && "hl".includes(character)) for (const mode of values) this.#setMode(mode, character === "h");
  }

  #escape(sequence) {
    if (sequence.length === 1 && "]PX^_".includes(sequence)) this.#isInString = true;
    else if (sequence[0] === "(") this.drawsLines = sequence === "(0";
    else if (sequence === "7") this.#save();
    else if (sequence === "8") this.#restore();
    else if (sequence === "c") this.#reset();
    else if (sequence === "D") this.#lineFeed();
    else if (sequence === "E") this.write("\r\n");
    else if (sequence === "M" && this.y === this.top) this.#scroll(this.top, -1);
    else if (sequence === "M") this.#moveTo(this.x, this.y - 1);
  }

  #setMode(mode, isOn) {
    const flag = { 1: "hasApplicationKeys", 7: "wraps", 25: "showsCursor", 2004: "bracketsPaste" }[mode];
    if (flag) this[flag] = isOn;
    if (![47, 1047, 1049].includes(mode) || isOn === Boolean(this.mainLines)) return;
    [this.lines, this.mainLines] = isOn ? [this.#blankLines(this.rows), this.lines] : [this.mainLines, null];
    if (isOn) this.#save();
    else this.#restore();
  }

  #command(letter, values) {
    const [first, second] = values;
    const count = clamp(first, 1, Math.max(this.cols, this.rows));
    const [x, y] = [Math.min(this.x, this.cols - 1), this.y];
    switch (letter) {
      case "A": return this.#moveTo(x, Math.max(y - count, y < this.top ? 0 : this.top));
      case "B": return this.#moveTo(x, Math.min(y + count, y > this.bottom ? this.rows : this.bottom));
      case "C": return this.#moveTo(x + count, y);
      case "D": return this.#moveTo(x - count, y);
      case "E": return this.#moveTo(0, y + count);
      case "F": return this.#moveTo(0, y - count);
      case "G": return this.#moveTo(count - 1, y);
      case "d": return this.#moveTo(x, count - 1);
      case "H":
      case "f": return this.#moveTo((second || 1) - 1, count - 1);
      case "J":
        if (first > 2) return;
        this.lines = this.lines.map((line, row) => (first === 2 || (first ? row < y : row > y) ? this.#blanks(this.cols) : line));
      // falls through
      case "K": return this.#erase(first ? 0 : x, first === 1 ? x + 1 : this.cols);
      case "X": return this.#erase(x, x + count);
      case "@": return this.#insertBlanks(count);
      case "P": return this.lines[y].push(...this.#blanks(this.lines[y].splice(x, count).length));
      case "L":
      case "M":
        this.x = 0;
        return this.#scroll(y, letter === "M" ? count : -count);
      case "S": return this.#scroll(this.top, count);
      case "T": return this.#scroll(this.top, -count);
      case "b": return this.write((this.lastPrinted ?? "").repeat(count));
      case "h":
      case "l":
        if (first === 4) this.inserts = letter === "h";
        return;
      case "m":
        this.style = restyled(this.style, values);
        return;
      case "r": {
        const bottom = Math.min(second || this.rows, this.rows);
        if (count < bottom) Object.assign(this, { top: count - 1, bottom: bottom - 1, x: 0, y: 0 });
        return;
      }
      case "s": return this.#save();
      case "u": return this.#restore();
      case "c": return this.#answer("\x1b[?1;2c");
      case "n": return first === 6 && this.#answer(`\x1b[${y + 1};${x + 1}R`);
    }
  }
}
