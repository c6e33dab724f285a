// A view's address is `#SECTION/ID/TAB?FILTERS`, so reloading and going back keep all of them.

import { queryText } from "./api.js";

/** The server would decode a slash, and the browser follow dots, to another route. */
export const isOnePart = (id) => !/\/|^\.\.?$/.test(id);

export function currentRoute() {
  const [, place, search] = location.hash.match(/^#?([^?]*)\??(.*)$/s);
  const query = Object.fromEntries(new URLSearchParams(search));
  try {
    const [section, id, tab, ...rest] = place.split("/").map(decodeURIComponent);
    const isPossible = !rest.length && isOnePart(id ?? "");
    return { place, section: isPossible ? section || "overview" : null, id, tab, query };
  } catch {
    return { place, section: null, query };
  }
}

export function withQuery(changes) {
  const { place, query } = currentRoute();
  return `#${place}${queryText({ ...query, cursor: null, ...changes })}`;
}

export function go(fragment) {
  location.hash = fragment;
}

/** Go where `work` leads, unless the user has gone elsewhere meanwhile. */
export async function goAfter(work, fragmentOf) {
  const [from, result] = [location.hash, await work];
  if (location.hash === from) go(fragmentOf(result));
}
