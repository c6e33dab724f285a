"""A new layer's files. The tree exists only in memory, so no link can lead out of it.

Most tars name every folder that they use, and mean the same on any layers. For the others, what they take for granted
is looked up below and copied: a folder's owner, a link on the way, or the file of a hard link.
"""

import stat
from dataclasses import dataclass

from sandfarm_guest.protocol import TOOLS
from sandfarm_workers.host.linux import MAX_LINKS_FOLLOWED
from sandfarm_workers.images.nodes import MAX_DEPTH, WHITEOUT, BadArchive, Node, shown
from sandfarm_workers.images.stack import Parts, Stack

_WHITEOUT, _OPAQUE = b".wh.", b".wh..wh..opq"
# The host mounts on some paths and the agent writes to others, so an image does not get to choose them.
_MOUNT_POINTS = (b"dev", b"proc", b"sys", TOOLS[1:].encode())
_AGENTS_FILES = (b"hostname", b"hosts", b"resolv.conf")
_TMP = stat.S_IFDIR | 0o1777

Member = tuple[Parts, Node | Parts]  # a path, and what it has, or the path to which it is a hard link


@dataclass(frozen=True, slots=True)
class _Folder:
    node: Node
    path: Parts  # with no link in it
    shows_below: bool


class FileTree:
    def __init__(self, below: Stack) -> None:
        self.root = Node()
        self.is_self_contained = True  # It would be the same on any other layers.
        self._below = below
        self._copies: set[Node] = set()  # folders that are here only for what may be put into them

    def add(self, members: list[Member], *, has_whiteouts: bool) -> None:
        """Whiteouts hide only what lower layers have, wherever they stand in their own."""
        additions, markers = list[Member](), list[Parts]()
        for path, what in members:
            if path and has_whiteouts and path[-1].startswith(_WHITEOUT):
                markers.append(path)
            elif path:
                additions.append((path, what))
        folders = [(path, node) for path, node in additions if isinstance(node, Node) and node.is_folder]
        for path, node in sorted(folders, key=lambda member: len(member[0])):
            # A folder takes the place of a lower link first, or its whiteouts would hit the link's target.
            if parent := self._folder(path[:-1], create=False):
                self._copies.add(parent.node.children.setdefault(path[-1], node.emptied()))
        for path in markers:
            if parent := self._folder(path[:-1], create=False):
                self._hide(parent, path[-1])
        for path, what in additions:
            parent = self._made(path[:-1])
            _put(parent.node, path[-1], what if isinstance(what, Node) else self._linked(path, what))
        self._drop_idle_copies(self.root)

    def make_bootable(self, workdir: str) -> None:
        """For the layer that goes on top of an image's."""
        if not self._find(self._made(()), b"tmp"):
            _put(self.root, b"tmp", Node(_TMP))
        self._made(split(workdir))
        self.root.children |= {name: Node(is_opaque=True) for name in _MOUNT_POINTS}
        etc = self._made((b"etc",))
        etc.node.children |= {name: Node(WHITEOUT) for name in _AGENTS_FILES if self._find(etc, name)}
        self._drop_idle_copies(self.root)

    def keep_bootable(self) -> None:
        """For a step's layer, which lies on layers that are bootable."""
        top = self.root.children
        for name in _MOUNT_POINTS:
            top.pop(name, None)
        if b"tmp" in top and top[b"tmp"].is_whiteout:
            _put(self.root, b"tmp", Node(_TMP))
        if etc := top.get(b"etc"):
            for name in _AGENTS_FILES:
                etc.children.pop(name, None)
            if not (etc.is_folder or etc.link):
                _put(self.root, b"etc", Node())

    def _hide(self, folder: _Folder, marker: bytes) -> None:
        if marker != _OPAQUE:
            if (name := marker.removeprefix(_WHITEOUT)) not in (b"", b".", b".."):
                folder.node.children[name] = Node(WHITEOUT)
        elif folder.path:
            folder.node.children, folder.node.is_opaque = {}, True
        else:  # An overlay ignores the attribute on a root.
            self.is_self_contained = False
            folder.node.children = {name: Node(WHITEOUT) for name in self._below.listing(())}

    def _linked(self, path: Parts, target: Parts) -> Node:
        folder = self._folder(target[:-1], create=False)
        file = folder and target and self._find(folder, target[-1])
        if not (folder and file) or file.is_folder:
            raise BadArchive(f"{shown(b'/'.join(path))} is a hard link to {shown(b'/'.join(target))}, which is no file")
        if target[-1] not in folder.node.children:  # No link can span layers, so all its names move up.
            for name in [(*folder.path, target[-1]), *self._below.other_names(file)]:
                if (its_folder := self._folder(name[:-1], create=False)) and self._find(its_folder, name[-1]) is file:
                    its_folder.node.children[name[-1]] = file
        return file

    def _find(self, folder: _Folder, name: bytes) -> Node | None:
        if node := folder.node.children.get(name):
            return None if node.is_whiteout else node
        if not folder.shows_below:
            return None
        self.is_self_contained = False
        return self._below.find((*folder.path, name))

    def _made(self, path: Parts) -> _Folder:
        folder = self._folder(path, create=True)
        assert folder is not None
        return folder

    def _folder(self, path: Parts, *, create: bool) -> _Folder | None:
        """Follow a path as the kernel would, with this layer on those below as its root."""
        trail, pending, followed = [_Folder(self.root, (), shows_below=True)], list(path[::-1]), 0
        while pending:
            here, part = trail[-1], pending.pop()
            if part in (b"", b".", b".."):
                del trail[max(1, len(trail) - (part == b"..")) :]
                continue
            node = self._find(here, part)
            if node and node.link:
                if (followed := followed + 1) > MAX_LINKS_FOLLOWED:
                    raise BadArchive(f"the links in {shown(b'/'.join(path))} form a loop")
                pending += node.link.split(b"/")[::-1]
                del trail[1 if node.link.startswith(b"/") else len(trail) :]
                continue
            if not (node and node.is_folder):
                if not create:
                    return None
                _put(here.node, part, node := Node())
            elif node.origin:
                here.node.children[part] = node = node.emptied()
                self._copies.add(node)
            if len(trail) > MAX_DEPTH:
                raise BadArchive(f"the path {shown(b'/'.join(path))} is too deep")
            trail.append(_Folder(node, (*here.path, part), here.shows_below and not node.is_opaque))
        return trail[-1]

    def _drop_idle_copies(self, folder: Node) -> None:
        for name, node in list(folder.children.items()):
            if node.is_folder:
                self._drop_idle_copies(node)
                if node in self._copies and not (node.children or node.is_opaque):
                    del folder.children[name]


def _put(folder: Node, name: bytes, node: Node) -> None:
    if node.is_folder and (earlier := folder.children.get(name)):
        node.children, node.is_opaque = earlier.children, earlier.is_opaque or not earlier.is_folder
    folder.children[name] = node


def split(path: str) -> Parts:
    parts: list[bytes] = []
    for part in path.encode(errors="surrogateescape").split(b"/"):
        if part == b"..":
            del parts[-1:]
        elif part not in (b"", b"."):
            parts.append(part)
    return tuple(parts)
