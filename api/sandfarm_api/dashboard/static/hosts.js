import { call, get } from "./api.js";
import { badge, card, code, el, heading, meter, number, size, table } from "./dom.js";
import { farmTime } from "./time.js";

const HOST_FRESH_MS = 15_000;

const MOVE_COLUMNS = {
  Sandbox: (move) => code(move.id),
  Project: (move) => move.project,
  "Will be": (move) => move.outcome,
  Keeps: (move) => (move.loses_processes ? "only its disk: its processes end" : "its disk and its processes"),
};

export function hosts(page) {
  const dialog = el("dialog.card");
  const show = (...content) => {
    dialog.replaceChildren(...content);
    dialog.showModal();
  };
  const buttons = (...more) => el("div.pager", null, el("button", { onclick: () => dialog.close() }, "Close"), more);
  const showFailure = (error) => show(el("p.banner", { role: "alert" }, error.message), buttons());

  function change(host, verb) {
    dialog.close();
    call("POST", `hosts/${host.id}/${verb}`).then(page.refresh, showFailure);
  }

  function confirmDrain(host, preview) {
    const moves = table(MOVE_COLUMNS, "It holds no sandboxes.");
    moves.show(preview.sandboxes);
    show(
      el("h2", null, "Drain ", code(host.id), "?"),
      el("p.muted", null, `It gets no new work. Jobs, builds and shards that finish there first: ${preview.tasks}.`),
      moves.node,
      buttons(el("button.primary", { onclick: () => change(host, "drain") }, "Drain this host")),
    );
  }

  function action(host) {
    const preview = () => get(`hosts/${host.id}/drain`).then((reply) => confirmDrain(host, reply), showFailure);
    const drain = el("button", { onclick: preview }, "Drain…");
    const resume = el("button", { onclick: () => change(host, "resume") }, "Resume");
    return { draining: resume, drained: resume, cordoned: el("span", null, resume, " ", drain) }[host.state] ?? drain;
  }

  function state(host) {
    const shown = badge(farmTime.now() - Date.parse(host.seen_at) > HOST_FRESH_MS ? "silent" : host.state);
    return host.cordon_cause ? el("div", null, shown, el("div.muted", null, host.cordon_cause)) : shown;
  }

  const reserved = (part, whole, format) => meter(part, whole, `${format(part)} of ${format(whole)}`);
  const rows = table(
    {
      Host: (host) => code(host.id),
      State: state,
      Isolation: (host) => host.isolation,
      "CPUs reserved": (host) => reserved(host.reserved_cpus, host.cpu_capacity, number),
      "Memory reserved": (host) => reserved(host.reserved_memory_mib, host.memory_capacity_mib, size),
      "Free disk": (host) => (host.disk_free_mib === null ? "" : size(host.disk_free_mib)),
      "Warm machines": (host) => host.warm_machines,
      Action: action,
    },
    "No hosts. Start one with: sandfarm serve worker",
  );
  return {
    nodes: [heading("Hosts"), card(null, rows.node), dialog],
    refresh: async () => rows.show((await get("hosts")).data),
  };
}
