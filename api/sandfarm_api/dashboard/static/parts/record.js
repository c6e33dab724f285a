// The frame of one record's page.

import { get, path } from "./api.js";
import { Banner, Heading } from "./layout.js";
import { Loaded, useLive } from "./live.js";
import { currentRoute } from "./route.js";
import { html } from "./view.js";

export function NotFound({ children }) {
  return html`<${Heading} title="Not found" /><${Banner} calm>${children}<//>`;
}

/** Loads the record that the address names. Its child is a function of the record and its route in the API. */
export function Record({ children: view }) {
  const { section, id } = currentRoute();
  const route = path`${section}/${id}`;
  const live = useLive(() => get(route), route);
  if (live.error?.status !== 404) return html`<${Loaded} live=${live}>${(record) => view(record, route)}<//>`;
  return html`<${NotFound}>
    ${live.error.message} It may have been deleted, be past its retention, or belong to another project.${" "}
    <a href=${path`#${section}`}>See all ${section}</a>
  <//>`;
}
