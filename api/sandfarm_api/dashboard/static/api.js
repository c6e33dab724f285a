// Calls to the farm. The key lives in this tab's session storage, and is sent only as a header.

const STORED_KEY = "sandfarm.key";
const TIMEOUT_MS = 100_000; // A call may have to wake a sandbox.

export const session = {
  get key() { return sessionStorage.getItem(STORED_KEY); },
  begin(key) { sessionStorage.setItem(STORED_KEY, key); },
  end() { sessionStorage.removeItem(STORED_KEY); },
};

export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export function address(path, query = {}) {
  const url = new URL(`v1/${path}`, document.baseURI);
  for (const [name, values] of Object.entries(query)) {
    for (const value of [values].flat()) if (value) url.searchParams.append(name, value);
  }
  return url;
}

async function send(url, { headers, ...options }) {
  let response;
  try {
    response = await fetch(url, {
      ...options,
      headers: { Authorization: `Bearer ${session.key}`, ...headers },
      credentials: "omit",
      cache: "no-store",
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
  } catch {
    throw new ApiError("the farm does not answer", 0);
  }
  if (response.ok || response.status === 304) return response;
  const error = await response.json().catch(() => ({}));
  throw new ApiError(error.message ?? `the farm answers with status ${response.status}`, response.status);
}

let tagged = {}; // the latest reply that had an ETag

export async function get(path, query) {
  const url = address(path, query).href;
  const known = tagged.url === url ? tagged : null;
  const response = await send(url, { headers: known && { "If-None-Match": known.tag } });
  if (response.status === 304) return known.body;
  const [body, tag] = [await response.json(), response.headers.get("ETag")];
  if (tag) tagged = { url, tag, body };
  return body;
}

export async function call(method, path, body) {
  const response = await send(address(path), { method, body: body && JSON.stringify(body) });
  return response.json();
}
