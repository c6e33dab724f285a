"""Dropping the free blocks of disks that the real kernel has written, and of disks that a guest has made up."""

import os
import random
import re
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandfarm_workers.host import linux, loop_devices
from sandfarm_workers.host.cache import Cache
from sandfarm_workers.host.disk_copies import copy_disk
from sandfarm_workers.machines.backends.disks import blank_disk
from sandfarm_workers.machines.backends.free_blocks import drop_free_blocks

MIB = 1 << 20


def in_mounted(disk, work):
    def enter():
        linux.enter_private_mounts()
        (folder := disk.with_name("mounted")).mkdir(exist_ok=True)
        with loop_devices.attached(disk) as device:
            linux.mount(device, folder, "ext4", options="noinit_itable")
        try:
            work(folder)
        finally:
            linux.unmount(folder)

    linux.in_disposable_thread(enter)


@pytest.fixture(scope="module")
def used(tmp_path_factory):
    """A disk whose last group is short, and the files that are left on it after every other one was deleted."""
    scratch, chance = tmp_path_factory.mktemp("used"), random.Random(1)
    files = {f"{number % 7}/{number}": chance.randbytes(chance.randrange(400_000)) for number in range(80)}
    copy_disk(blank_disk(Cache(scratch / "cache"), 300), scratch / "disk")

    def fill(folder):
        for name, content in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(content)
        linux.sync_file_system(folder)
        for name in list(files)[::2]:
            (folder / name).unlink()
            del files[name]

    in_mounted(scratch / "disk", fill)
    return scratch / "disk", files


def test_exactly_the_blocks_that_dumpe2fs_calls_free_become_holes(used, tmp_path):
    original, files = used
    copy_disk(original, disk := tmp_path / "disk")

    drop_free_blocks(disk)

    listing = subprocess.check_output(["dumpe2fs", original], text=True, stderr=subprocess.DEVNULL)
    runs = re.findall(r"(\d+)(?:-(\d+))?", " ".join(re.findall(r"^  Free blocks: (.*)", listing, re.MULTILINE)))
    copy_disk(original, expected := tmp_path / "expected")
    with expected.open("r+b") as file:
        for first, last in runs:
            linux.punch_hole(file.fileno(), int(first) * 4096, (int(last or first) + 1 - int(first)) * 4096)
    assert subprocess.run(["cmp", disk, expected]).returncode == 0
    assert (original.stat().st_blocks - disk.stat().st_blocks) * 512 > 5 * MIB
    found = {}
    in_mounted(disk, lambda folder: found.update({name: (folder / name).read_bytes() for name in files}))
    assert found == files


@pytest.mark.parametrize("change", ["ssv state 2", "feature needs_recovery", "feature 64bit", "feature bigalloc"])
def test_a_disk_with_errors_or_other_features_is_left_alone(used, tmp_path, change):
    copy_disk(used[0], disk := tmp_path / "disk")
    subprocess.run(["debugfs", "-w", "-R", change, disk], check=True, capture_output=True)
    os.utime(disk, ns=(0, 0))

    drop_free_blocks(disk)

    assert disk.stat().st_mtime_ns == 0


@settings(max_examples=60)
@given(
    changes=st.lists(st.tuples(st.integers(1024, 1130) | st.integers(4096, 4192), st.binary(min_size=1, max_size=4))),
    size=st.sampled_from([0, 1100, 4100, 8192, MIB + 1, 300 * MIB, 300 * MIB]),
)
def test_a_made_up_disk_neither_fails_nor_grows(used, changes, size):
    disk = used[0].with_name("made-up")
    with used[0].open("rb") as original, disk.open("wb", 0) as file:
        file.write(original.read(MIB))
        for offset, data in changes:
            os.pwrite(file.fileno(), data, offset)
        file.truncate(size)
    before = disk.stat().st_blocks

    drop_free_blocks(disk)

    assert disk.stat().st_size == size
    assert disk.stat().st_blocks <= before + 8  # Holes may take a block to list.
