// A login shell on a sandbox's terminal, over the command websocket. It reattaches when the connection breaks.

import { address, call } from "../../parts/api.js";

const LOGIN_SHELL = ["/bin/sh", "-c", 'exec "${SHELL:-/bin/sh}" -l'];
const HEADER_BYTES = 9; // a channel, and an offset in its stream
const CHUNK_BYTES = 64 << 10;
const MAX_UNTAKEN_BYTES = 1 << 20;
const SIGHUP = 1;
const RETRY_MS = 1000;

export class Shell {
  #path;
  #listener;
  #socket;
  #size;
  #isAttached = false;
  #isOver = false;
  #outputOffset = 0;
  #inputOffset = 0;
  #untaken = []; // input that the shell has yet to take

  /** `listener` has `output(data, done)`, `status(text)` and `end(text)`. Only typing wakes the sandbox. */
  constructor(listener) {
    this.#listener = listener;
  }

  async start(sandboxId, size) {
    this.#size = size;
    const order = { command: LOGIN_SHELL, terminal: size, keep_stdin_open: true, env: { TERM: "xterm-256color" } };
    try {
      const session = await call("POST", `sandboxes/${sandboxId}/commands`, order);
      this.#path = `sandboxes/${sandboxId}/commands/${session.session_id}`;
      this.#connect(session.token);
    } catch (error) {
      this.#end(error.message);
    }
  }

  type(bytes) {
    if (this.#inputOffset + bytes.length - (this.#untaken[0]?.offset ?? this.#inputOffset) > MAX_UNTAKEN_BYTES) {
      return this.#listener.status("input dropped: over 1 MiB would be waiting");
    }
    for (let at = 0; at < bytes.length; at += CHUNK_BYTES) {
      const data = bytes.subarray(at, at + CHUNK_BYTES);
      const frame = new Uint8Array(HEADER_BYTES + data.length);
      new DataView(frame.buffer).setBigUint64(1, BigInt(this.#inputOffset));
      frame.set(data, HEADER_BYTES);
      this.#untaken.push({ frame, offset: this.#inputOffset, end: (this.#inputOffset += data.length) });
      if (this.#isAttached) this.#socket.send(frame);
      else this.#tell({ type: "wake" });
    }
  }

  resize(size) {
    this.#size = size;
    if (this.#isAttached) this.#tell({ type: "resize", ...size, wake: false });
  }

  /** A sandbox that is asleep is left so, and may keep its shell. */
  hangUp() {
    if (this.#isAttached) this.#hangUpNow();
    else if (this.#socket?.readyState === WebSocket.OPEN) this.#socket.close();
    this.#end("closed");
  }

  #hangUpNow() {
    this.#tell({ type: "signal", signal: SIGHUP, wake: false });
    this.#socket.close();
  }

  #end(reason) {
    if (!this.#isOver) this.#listener.end(reason);
    this.#isOver = true;
  }

  #tell(message) {
    if (this.#socket?.readyState === WebSocket.OPEN) this.#socket.send(JSON.stringify(message));
  }

  #connect(token) {
    const url = address(`${this.#path}/stream`, { stdout_offset: this.#outputOffset, acknowledge: "true" });
    url.protocol = url.protocol.replace("http", "ws");
    this.#socket = new WebSocket(url, ["sandfarm.v1", `sandfarm.token.${token}`]);
    this.#socket.binaryType = "arraybuffer";
    this.#socket.onmessage = ({ data }) => (typeof data === "string" ? this.#hear(JSON.parse(data)) : this.#show(data));
    this.#socket.onclose = () => this.#reconnect();
  }

  async #reconnect() {
    this.#isAttached = false;
    while (!this.#isOver) {
      this.#listener.status("reconnecting…");
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
      try {
        return this.#connect((await call("POST", `${this.#path}/token`)).token);
      } catch (error) {
        if (error.status >= 400 && error.status < 500 && error.status !== 429) this.#end(error.message);
      }
    }
  }

  #show(frame) {
    if (this.#isOver) return;
    const [offset, data] = [Number(new DataView(frame).getBigUint64(1)), new Uint8Array(frame, HEADER_BYTES)];
    const fresh = data.subarray(Math.max(0, this.#outputOffset - offset));
    const [socket, stdout] = [this.#socket, Math.max(this.#outputOffset, offset + data.length)];
    this.#outputOffset = stdout;
    // Only once it is drawn, so that a flood waits in the sandbox and not in this tab.
    this.#listener.output(fresh, () => socket === this.#socket && this.#tell({ type: "ack", stdout, stderr: 0 }));
  }

  #hear(message) {
    if (this.#isOver) return message.type === "attached" ? this.#hangUpNow() : this.#socket.close(); // It was closed while it connected.
    switch (message.type) {
      case "attached":
        this.#isAttached = true;
        this.#untaken = this.#untaken.filter(({ end }) => end > message.stdin_offset);
        for (const { frame } of this.#untaken) this.#socket.send(frame);
        this.resize(this.#size);
        return this.#listener.status("connected");
      case "stdin_ack":
        this.#untaken = this.#untaken.filter(({ end }) => end > message.offset);
        return;
      case "asleep":
        this.#isAttached = false;
        return this.#listener.status("asleep: type to wake it");
      case "gap":
        return this.#listener.output("\r\n[some output was lost]\r\n");
      case "exit":
        return this.#end(`exited with code ${message.exit_code}`);
      case "error":
        if (!message.retryable) this.#end(message.message);
    }
  }
}
