"""Loads the same rules into many network namespaces. `nft` compiles them once, since it takes milliseconds to start."""

import functools
import struct
from collections.abc import Iterator, Sequence

from sandfarm_workers.host import linux, netlink
from sandfarm_workers.host.netlink import APPEND, CREATE, Message
from sandfarm_workers.host.programs import run

# From linux/netfilter/nfnetlink.h and nf_tables.h.
_NFTABLES, _BATCH_BEGIN, _BATCH_END = 10, 16, 17
_GET_TABLE, _DELETE_TABLE, _GET_CHAIN, _GET_RULE = (_NFTABLES << 8 | kind for kind in (1, 2, 4, 7))
_HEAD = struct.Struct("!BxH")  # a family, and for a batch its subsystem
# The attributes that define each kind of object. The others are the kernel's handles and counts.
_DEFINED_BY = {
    _GET_TABLE: (1,),  # name
    _GET_CHAIN: (1, 3, 4, 5, 7),  # table, name, hook, policy, type
    _GET_RULE: (1, 2, 4),  # table, chain, expressions
}


@functools.cache
def compiled(text: str) -> Sequence[Message]:
    """What the kernel says of these tables, chains and rules, once `nft` has loaded them into an empty namespace."""

    def load_and_read() -> Iterator[Message]:
        linux.unshare(linux.CLONE_NEWNET)
        run("nft", "-f", "-", input=text.encode())
        for question, wanted in _DEFINED_BY.items():
            for kind, _, body in netlink.dump(netlink.NETFILTER, question, _HEAD.pack(0, 0)):
                kept = netlink.only_attributes(body[_HEAD.size :], wanted)
                yield Message(kind, CREATE | APPEND, _HEAD.pack(body[0], 0) + kept)

    return linux.in_disposable_thread(lambda: tuple(load_and_read()))


def add(messages: Sequence[Message]) -> None:
    """In one step. Rules go to the end of their chains."""
    *others, last = messages
    begin, end = (Message(kind, 0, _HEAD.pack(0, _NFTABLES)) for kind in (_BATCH_BEGIN, _BATCH_END))
    netlink.send(netlink.NETFILTER, [begin, *others, last._replace(flags=last.flags | netlink.ACKNOWLEDGE), end])


def replace(messages: Sequence[Message]) -> None:
    """In one step, in place of all that the namespace has. Unlike `add`, it waits for the kernel to free that."""
    add([Message(_DELETE_TABLE, 0, _HEAD.pack(0, 0)), *messages])
