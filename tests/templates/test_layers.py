"""From tars to layers, as the kernel's EROFS and overlay show them, and as a container host unpacks them."""

import io
import os
import random
import shutil
import stat
import struct
import tarfile
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandfarm_core.errors import HostError
from sandfarm_core.storage.chunks import CHUNK_BYTES
from sandfarm_guest.building import layers as guest
from sandfarm_workers.host import linux, loop_devices
from sandfarm_workers.images import erofs
from sandfarm_workers.images.conversion import Conversion, convert
from sandfarm_workers.images.file_tree import FileTree
from sandfarm_workers.images.nodes import BadArchive
from sandfarm_workers.images.stack import Stack
from sandfarm_workers.machines.backends.container_layers import unpack_erofs
from sandfarm_workers.machines.backends.owners import on_host
from tests.support.registry import folder, hard_link, symlink, tar_of

NAMES = st.lists(st.sampled_from(["a", "b", "..", ".", "", ".wh.a", ".wh..wh..opq", "etc"]), max_size=4).map("/".join)
ENTRIES = st.one_of(
    st.text("xy"), st.just(folder()), st.just({"type": tarfile.CHRTYPE}), NAMES.map(symlink), NAMES.map(hard_link)
)


class Layers:
    def __init__(self, work):
        self.work, self.images = work, []

    def readers(self):
        return [lambda at, size, data=data: data[at : at + size] for data in [i.read_bytes() for i in self.images]]

    def add(self, tar, kind="pulled"):
        """Returns whether it is self-contained."""
        source, target = self.work / "tar", self.work / f"{len(self.images)}.erofs"
        source.write_bytes(tar if isinstance(tar, bytes) else tar_of(tar))
        order = Conversion(kind=kind, source=str(source), target=str(target), max_bytes=1 << 24)
        is_self_contained = convert(order, self.readers())
        self.images.append(target)
        return is_self_contained

    def merge(self, start):
        upper = Layers(self.work)
        upper.images, target = self.images[start:], self.work / "merged.erofs"
        convert(Conversion(kind="merger", target=str(target), max_bytes=0), upper.readers())
        self.images[start:] = [target]

    def seen(self, *, unpacked=False, then=lambda root: contents(root)):
        """Through an overlay, in a mount namespace of its own."""
        found = []

        def look():
            linux.enter_private_mounts()
            (stage := self.work / "stage").mkdir(exist_ok=True)
            linux.mount("stage", stage, "tmpfs")
            lower = [stage / str(number) for number in range(len(self.images))]
            for image, place in zip(self.images, lower, strict=True):
                if unpacked:
                    unpack_erofs(image, place)
                else:
                    place.mkdir()
                    with loop_devices.attached(image) as device:
                        linux.mount(device, place, "erofs", linux.MS_RDONLY)
            for name in ("root", "upper", "work", "empty"):
                (stage / name).mkdir()
            options = f"lowerdir={':'.join(map(str, [*lower[::-1], stage / 'empty']))},upperdir={stage}/upper"
            linux.mount(
                "root", stage / "root", "overlay", 0, f"{options},workdir={stage}/work,index=off,redirect_dir=on"
            )
            found.append(then(stage / "root"))

        linux.in_disposable_thread(look)
        return found[0]

    def texts(self):
        return {name: data.decode() for name, (_, _, _, _, data, _) in self.seen().items() if isinstance(data, bytes)}


@pytest.fixture
def layers(tmp_path):
    return Layers(tmp_path)


def contents(root):
    found = {}
    for path in root.rglob("*"):
        status = path.lstat()
        data = os.readlink(path) if path.is_symlink() else path.read_bytes() if path.is_file() else None
        names = os.listxattr(path, follow_symlinks=False)
        attributes = {name: os.getxattr(path, name) for name in names if name.startswith(("user.", "trusted."))}
        found[str(path.relative_to(root))] = (
            *(status.st_mode, status.st_uid, status.st_gid, status.st_mtime_ns),
            *(data, attributes),
        )
    return {name: facts for name, facts in found.items() if not name.startswith(".sandfarm-build")}


def as_on_a_host(found):
    return {name: (mode, on_host(uid), on_host(gid), *rest) for name, (mode, uid, gid, *rest) in found.items()}


def test_names_ids_times_and_attributes_survive(layers):
    long = "d" * 200 + "/" + "f" * 255
    names = [long, "new\nline", "back\\slash", " *?[ ", "...", "-x", "!", "\udcff", "отчёт 日本"]
    headers = {"mtime": "1700000000.123456789", "SCHILY.xattr.user.note": "\0" + "v" * 3900}
    headers |= {
        f"SCHILY.xattr.{kind}.overlay.{name}": "y" for kind in ("trusted", "user") for name in ("opaque", "redirect")
    }
    described = {"mode": 0o4711, "uid": 1_876_543_210, "gid": 2**32 - 2, "pax_headers": headers}
    entries = {name: {"data": "x", **described} for name in names} | {"folder": folder(**described)}
    entries |= {"soft": symlink("x" * 3072), "hard": hard_link(long), "pipe": {"type": tarfile.FIFOTYPE}, "empty": ""}
    entries |= {"old": {"pax_headers": {"mtime": "-1.25"}}, "endless": {"pax_headers": {"mtime": "9" * 30}}}
    layers.add(entries | {f"folder/{number:0{number % 250 + 3}}": "" for number in range(500)})

    found = layers.seen()

    details = 1_876_543_210, 2**32 - 2, 1_700_000_000_123_456_789
    note = {"user.note": b"\0" + b"v" * 3900}
    assert {found[name] == (stat.S_IFREG | 0o4711, *details, b"x", note) for name in [*names, "hard"]} == {True}
    assert found["folder"] == (stat.S_IFDIR | 0o4711, *details, None, note)
    assert sum(name.startswith("folder/") for name in found) == 500
    assert (found["soft"][4], found["empty"][4], stat.S_ISFIFO(found["pipe"][0])) == ("x" * 3072, b"", True)
    assert (found["old"][3], found["endless"][3]) == (-1_250_000_000, 2**33 * 10**9)
    assert layers.seen(unpacked=True) == as_on_a_host(found)
    for unpacked in (False, True):
        assert layers.seen(unpacked=unpacked, then=lambda root: (root / "hard").samefile(root / long))


def test_contents_of_any_size_survive_and_large_ones_are_whole_chunks(layers):
    noise = random.Random(0).randbytes(5 << 20)
    files = {str(size): noise[:size] for size in (1, 4095, 4096, 4097, 65535, 65536, 200_000, 5 << 20)}
    layers.add(files)
    layers.add({"first": "moves the next", "again": files["200000"]})

    assert {name: layers.seen()[name][4] for name in files} == files
    one, other = (
        {d[n : n + CHUNK_BYTES] for n in range(0, len(d), CHUNK_BYTES)} for d in [i.read_bytes() for i in layers.images]
    )
    assert len(other - one) == 2  # the start, and the inodes


@pytest.mark.parametrize(
    ("upper", "expected"),
    [
        ({"lib/new": "n"}, {"usr/lib/old": "o", "usr/lib/same": "o", "usr/lib/new": "n"}),
        ({"lib/.wh.old": folder()}, {"usr/lib/same": "o"}),
        ({"lib/.wh..wh..opq": "", "lib/new": "n"}, {"usr/lib/new": "n"}),
        ({".wh..wh..opq": "", "usr/new": "n"}, {"usr/new": "n"}),
        ({"usr/lib/old/deep": "d"}, {"usr/lib/same": "o", "usr/lib/old/deep": "d"}),
        ({"link": hard_link("lib/old")}, {"usr/lib/old": "o", "usr/lib/same": "o", "link": "o"}),
    ],
)
def test_a_layer_that_relies_on_lower_ones_gets_what_it_needs_of_them(layers, upper, expected):
    layers.add({"usr": folder(uid=7, mode=0o750), "usr/lib/old": "o", "usr/lib/same": hard_link("usr/lib/old")})
    layers.add({"lib": symlink("/usr/lib")})

    assert not layers.add(upper)

    assert layers.texts() == expected
    assert not [name for name in layers.seen() if ".wh." in name]
    if ".wh..wh..opq" not in upper:
        assert layers.seen()["usr"][:2] == (stat.S_IFDIR | 0o750, 7)
    if "link" in upper:
        assert layers.seen(then=lambda root: (root / "link").samefile(root / "usr/lib/same"))


def test_a_layer_that_names_its_folders_is_the_same_on_any_others(layers):
    upper = {"opt/now/.wh..wh..opq": "", "opt/now/new": "n", "opt/now": folder(), "opt": folder(), "opt/.wh.gone": ""}
    assert layers.add(upper)
    assert layers.texts() == {"opt/now/new": "n"}
    layers.add({"opt/v1/tool": "t", "opt/now": symlink("v1"), "opt/gone": ""})

    assert layers.add(upper)

    assert layers.images[0].read_bytes() == layers.images[2].read_bytes()
    assert layers.texts() == {"opt/v1/tool": "t", "opt/now/new": "n"}


@settings(max_examples=40)
@given(st.lists(st.lists(st.tuples(NAMES, ENTRIES), max_size=6), min_size=1, max_size=4))
def test_any_layers_are_refused_or_look_alike_when_mounted_unpacked_and_merged(tmp_path_factory, stack):
    layers = Layers(tmp_path_factory.mktemp("layers"))
    for entries in [{"a/a": "x", "a/b/a": "y", "b": symlink("a/b")}, *stack]:
        with suppress(BadArchive):
            layers.add(entries)

    found = layers.seen()

    assert not [name for name, (mode, *_) in found.items() if stat.S_ISCHR(mode)]
    assert layers.seen(unpacked=True) == as_on_a_host(found)
    layers.merge(1)
    assert layers.seen() == found


def test_the_top_layer_makes_any_image_bootable(layers):
    layers.add({"proc": symlink("/x"), "dev/a": "", "etc": symlink("conf"), "conf/hosts": symlink("/x"), "conf/a": ""})
    tree = FileTree(Stack(layers.readers()))
    tree.make_bootable("/etc/work")
    with (top := layers.work / "top").open("wb") as file:
        erofs.Writer(file).finish(tree.root)
    layers.images.append(top)
    expected = dict.fromkeys(("proc", "dev", "sys", ".sandfarm", "conf", "conf/work"), 0o40755)
    expected |= {"tmp": 0o41777, "etc": 0o120777, "conf/a": 0o100644}

    assert {name: mode for name, (mode, *_) in layers.seen().items()} == expected
    layers.add({"proc": symlink("/x"), "sys/a": "", "tmp": {"type": tarfile.CHRTYPE}}, "step")
    assert {name: mode for name, (mode, *_) in layers.seen().items()} == expected


def test_a_bomb_is_refused_by_its_header(layers):
    member = tarfile.TarInfo("huge")
    member.size = 1 << 50

    with pytest.raises(BadArchive, match="more than 16 MiB"):
        layers.add(member.tobuf())


def test_a_damaged_image_is_unpacked_within_its_folder_or_refused(layers):
    (outside := layers.work / "outside").mkdir()
    capable = {"SCHILY.xattr.security.capability": struct.pack("<5I", 0, 1, 0, 0, 0).decode()}
    layers.add({"a": symlink(outside), "b/c/d": {"data": "x", "pax_headers": capable}, "e": hard_link("b/c/d")})
    sound, numbers, refusals = layers.images[0].read_bytes(), random.Random(0), 0
    for _ in range(100):
        damaged = bytearray(sound)
        for _ in range(3):
            damaged[CHUNK_BYTES + numbers.randrange(700)] = numbers.choice([*b"\0\1\5./ab\xff", numbers.randrange(256)])
        layers.images[0].write_bytes(damaged)
        try:
            unpack_erofs(layers.images[0], root := layers.work / "root")
        except (HostError, OSError):
            refusals += 1
        assert not [path for path in root.rglob("*") if path.lstat().st_rdev]
        shutil.rmtree(root, ignore_errors=True)

    assert 0 < refusals < 100
    assert sorted(path.name for path in layers.work.iterdir()) == ["0.erofs", "outside", "tar"]
    assert (list(outside.iterdir()), outside.stat().st_uid) == ([], 0)


PATHS = st.lists(st.sampled_from(["a", "b", ".wh.a"]), min_size=1, max_size=3).map("/".join)
VERBS = st.sampled_from(["write", "mkdir", "remove", "move", "symlink", "link", "chmod"])
STEPS = st.lists(st.lists(st.tuples(VERBS, PATHS, PATHS), max_size=8), min_size=1, max_size=3)


def change(root, verb, path, other):
    path, other = root / path, root / other
    with suppress(OSError):
        match verb:
            case "write":
                path.write_bytes(os.urandom(4))
            case "mkdir":
                path.mkdir(parents=True)
            case "remove":
                shutil.rmtree(path) if path.is_dir() else path.unlink()
            case "move":
                path.rename(other)
            case "symlink":
                other.symlink_to("/nowhere/at/all")
            case "link":
                other.hardlink_to(path)
            case "chmod":
                path.chmod(0o700)


@settings(max_examples=50)
@given(STEPS)
def test_the_layers_of_steps_give_the_files_that_running_them_gave(tmp_path_factory, steps):
    layers = Layers(tmp_path_factory.mktemp("steps"))
    layers.add({"a/a/a": "1", "a/b": "2", "b/a": hard_link("a/b"), "b/b/b": "3"})

    def run(root):
        tars = []
        guest.mark(str(root))
        for changes in steps:
            (root / "clock").touch()
            earlier = (root / "clock").stat().st_ctime_ns
            while (root / "clock").stat().st_ctime_ns == earlier:  # A real step takes longer than a tick to start.
                (root / "clock").touch()
            for arguments in changes:
                change(root, *arguments)
            guest.export_changes(str(root), tar := io.BytesIO())
            tars.append(tar.getvalue())
        return tars, contents(root)

    tars, expected = layers.seen(then=run)

    assert all(layers.add(tar, "step") for tar in tars)
    assert layers.seen() == expected
