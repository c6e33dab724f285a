// A table of one of the API's lists, a page at a time.

import { get } from "./api.js";
import { el, table } from "./dom.js";

const PAGE_SIZE = 50;

export function listing(page, path, columns, emptyText, query = () => ({})) {
  const rows = table(columns, emptyText);
  let [cursors, next] = [[], null];
  const turn = (to) => {
    cursors = to;
    newer.disabled = older.disabled = true;
    page.refresh();
  };
  const newer = el("button", { onclick: () => turn(cursors.slice(0, -1)) }, "Newer");
  const older = el("button", { onclick: () => turn([...cursors, next]) }, "Older");
  const pager = el("div.pager", { hidden: true }, newer, older);
  return {
    node: el("div", null, rows.node, pager),
    restart: () => turn([]),
    async refresh() {
      const reply = await get(path, { limit: PAGE_SIZE, cursor: cursors.at(-1), ...query() });
      rows.show(reply.data);
      next = reply.next_cursor;
      [newer.disabled, older.disabled, pager.hidden] = [!cursors.length, !next, !cursors.length && !next];
    },
  };
}
