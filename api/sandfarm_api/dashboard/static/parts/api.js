// Calls to the farm. The key lives in this tab's session storage, and is sent only as a header.

const STORED_KEY = "sandfarm.key";
const WAIT_S = 90; // A call may have to wake a sandbox.

export const session = {
  project: null,
  role: null,
  aheadMs: 0, // how far the farm's clock, which records go by, is ahead of this computer's
  get key() { return sessionStorage.getItem(STORED_KEY); },
  get isOperator() { return this.role === "operator"; },
  get isReadOnly() { return this.role === "read-only"; },
  now() { return Date.now() + this.aheadMs; },
  async begin(key) {
    sessionStorage.setItem(STORED_KEY, key);
    const [{ project, role }, stats] = await Promise.all([get("keys/current"), get("stats")]);
    Object.assign(this, { project, role, aheadMs: Date.parse(stats.read_at) - Date.now() });
  },
  end(message = "") {
    sessionStorage.removeItem(STORED_KEY);
    dispatchEvent(new CustomEvent("signout", { detail: message }));
  },
};

export class ApiError extends Error {
  constructor(message, status, isRetryable = false) {
    super(`${message[0].toUpperCase()}${message.slice(1)}${/[.?]$/.test(message) ? "" : "."}`);
    Object.assign(this, { status, isRetryable });
  }
}

/** A tag for a path or a fragment, in which each value stays one part. */
export const path = (texts, ...values) => String.raw(texts, ...values.map(encodeURIComponent));

export function queryText(query = {}) {
  const pairs = Object.entries(query).flatMap(([name, values]) => [values].flat().map((value) => [name, value]));
  const text = new URLSearchParams(pairs.filter(([, value]) => value)).toString();
  return text && `?${text}`;
}

export const address = (route, query) => new URL(`v1/${route}${queryText(query)}`, document.baseURI);

export async function send(route, query, { headers, ...options } = {}) {
  let response;
  try {
    const authorized = { Authorization: `Bearer ${session.key}`, ...headers };
    response = await fetch(address(route, query), { ...options, headers: authorized, credentials: "omit", cache: "no-store" });
  } catch {
    throw new ApiError("the farm does not answer", 0);
  }
  if (response.ok) return response;
  const { message, retryable } = await response.json().catch(() => ({}));
  const error = new ApiError(message || `the farm answers with status ${response.status}`, response.status, retryable);
  if (response.status === 401) session.end(error.message);
  throw error;
}

const inTime = () => AbortSignal.timeout(2000 * WAIT_S);

/** For a request that only looks. A sandbox may fall asleep while the request is on its way. */
export const NO_WAKE = { Prefer: "no-wake" };

export const get = async (route, query) => (await send(route, query, { headers: NO_WAKE, signal: inTime() })).json();

export async function call(method, route, body, { query, headers } = {}) {
  const response = await send(route, query, { method, headers, body: body && JSON.stringify(body), signal: inTime() });
  return response.status === 204 ? null : response.json();
}

/** Begin an operation on a sandbox, and throw if it fails soon enough for somebody to be waiting. */
export async function operate(method, route, body, waitS = WAIT_S) {
  const reply = await call(method, route, body, { headers: { Prefer: `wait=${waitS}` } });
  if (reply.operation.error) throw new ApiError(reply.operation.error.message);
  return reply;
}

/** A link could not carry the key. */
export async function download(name, route, query) {
  const href = URL.createObjectURL(await (await send(route, query)).blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
