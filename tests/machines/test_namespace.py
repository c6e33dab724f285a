"""What the worker sets up through netlink, as `nft` and `ip` see it."""

import json
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from sandfarm_workers.host import ip, linux, nftables
from sandfarm_workers.host.programs import run
from sandfarm_workers.machines import namespace
from sandfarm_workers.machines.namespace import DIVERTING, GATEWAY, GATEWAY_MAC, GUEST, GUEST_MAC, REFUSING


def in_new_namespace(work):
    def enter_and_work():
        linux.unshare(linux.CLONE_NEWNET)
        return work()

    return linux.in_disposable_thread(enter_and_work)


def rules():
    return run("nft", "list", "ruleset").decode()


def as_nft_loads(text):
    return in_new_namespace(lambda: run("nft", "-f", "-", input=text.encode()) or rules())


def shown(*words):
    return json.loads(run("ip", "-json", "-4", *words))


@pytest.fixture
def machine():
    with ExitStack() as files:

        def keep_network():
            held.network_namespace = Path(f"/proc/self/fd/{files.enter_context(open(linux.OWN_NETWORK)).fileno()}")

        held = SimpleNamespace(keep_network=keep_network)
        yield held


def test_an_edge_has_exactly_the_rules_that_nft_would_load(machine):
    def listen(is_refusing):
        with ExitStack() as sockets:
            namespace.listen_at_edge(machine, sockets, is_refusing=is_refusing)
        assert [rule["table"] for rule in shown("rule") if "fwmark" in rule] == ["100"]
        return rules()

    def change():
        namespace.enter_microvm_network(machine, linux.NOBODY)
        seen = [rules(), listen(True), listen(False)]
        namespace.refuse_at_edge(machine)
        return [*seen, rules(), listen(True)]

    refusing, diverting = as_nft_loads(REFUSING), as_nft_loads(DIVERTING)

    assert "tproxy" in diverting
    assert "hook prerouting" in refusing
    assert linux.in_disposable_thread(change) == [refusing, diverting, diverting, refusing, diverting]


def test_neither_end_of_a_containers_link_needs_room_in_the_hosts_neighbour_table(machine):
    def describe():
        ((link,), (neighbour,)) = shown("link", "show", "type", "veth"), shown("neighbour")
        return link["address"], neighbour["dst"], neighbour["lladdr"], neighbour["state"]

    def describe_both():
        namespace.enter_container_network(machine)
        guest = describe()
        with open(linux.OWN_NETWORK):  # in place of a container, without which the kernel removes the link
            namespace.refuse_at_edge(machine)
            return guest, describe()

    assert linux.in_disposable_thread(describe_both) == (
        (GUEST_MAC, GATEWAY, GATEWAY_MAC, ["PERMANENT"]),
        (GATEWAY_MAC, GUEST, GUEST_MAC, ["PERMANENT"]),
    )


def test_a_refusal_is_raised_even_if_later_changes_succeed():
    with pytest.raises(OSError, match="No such device"):
        in_new_namespace(lambda: ip.apply(ip.bring_up(999), ip.bring_up(ip.LOOPBACK)))
    table, *_, rule = nftables.compiled(REFUSING)
    with pytest.raises(FileNotFoundError):
        in_new_namespace(lambda: nftables.add([rule, table]))
