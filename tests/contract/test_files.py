"""Files behave the same on every back end."""

import hashlib
import io

import pytest

from sandfarm import InvalidRequest, NotFound, SandfarmError


@pytest.mark.parametrize("size", [0, 20_000, 150_000, 20_000_000])
def test_all_byte_values_survive_the_round_trip(sandbox, size):
    data = (bytes(range(256)) * (size // 256 + 1))[:size]
    digest = hashlib.sha256(data).hexdigest()

    entry = sandbox.files.write("/home/user/blob", data)

    assert entry.size == size
    assert sandbox.run("sha256sum < blob").stdout.split()[0] == digest
    assert hashlib.sha256(sandbox.files.read("/home/user/blob")).hexdigest() == digest


@pytest.mark.parametrize("name", ["отчёт 日本 #1+50%.txt", "a&b=c?\n\"'%2F.txt", "not-utf8-\udcff"])
def test_a_name_stays_as_it_was_given(sandbox, name):
    sandbox.files.write(f"my dir/{name}", b"\x00contents")

    (entry,) = sandbox.files.list("my dir")

    assert (entry.name, entry.path, entry.type, entry.size) == (name, f"/home/user/my dir/{name}", "file", 9)
    assert sandbox.files.read(entry.path) == b"\x00contents"
    assert sandbox.run("cd 'my dir'; printf %s *").stdout_bytes == name.encode(errors="surrogateescape")


def test_files_are_handled_with_the_users_permissions(sandbox):
    sandbox.files.write("new/folder/tool", "#!/bin/sh\necho ran", mode=0o755)
    sandbox.files.write("/root/secret", "s", user="root")

    assert sandbox.run("stat -c '%U %a' new new/folder/tool; new/folder/tool").stdout == "user 755\nuser 755\nran\n"
    for forbidden in (lambda: sandbox.files.read("/root/secret"), lambda: sandbox.files.write("/etc/passwd", "")):
        with pytest.raises(SandfarmError) as refusal:
            forbidden()
        assert refusal.value.code == "permission_denied"


def test_replacing_a_file_keeps_its_mode_its_owner_and_links_to_it(sandbox):
    sandbox.run("echo old > real; chmod 750 real; ln -s real link")

    sandbox.files.write("/home/user/link", io.BytesIO(b"new"), user="root")

    assert sandbox.run("stat -c '%U %a' real; readlink link; cat real").stdout == "user 750\nreal\nnew"


def test_what_is_not_a_file_is_refused_without_hanging(sandbox):
    sandbox.run("mkfifo pipe")

    with pytest.raises(NotFound, match="/home/user/missing"):
        sandbox.files.read("missing")
    for path in ("pipe", "/dev/zero", "/tmp"):
        with pytest.raises(InvalidRequest, match=path):
            sandbox.files.read(path)
        with pytest.raises(InvalidRequest, match=path):
            sandbox.files.write(path, "x")


def test_an_upload_that_breaks_off_leaves_the_old_file(sandbox):
    def failing():
        yield bytes(600_000)
        raise RuntimeError("the source failed")

    sandbox.files.write("folder/kept", "old")
    with pytest.raises(RuntimeError):
        sandbox.files.write("folder/kept", failing())

    assert (
        sandbox.run("cd folder; while ls -A | grep -q sandfarm; do sleep 0.1; done; cat kept", timeout=60).stdout
        == "old"
    )


def test_a_large_folder_is_listed_whole(sandbox):
    sandbox.run("mkdir many; cd many; touch {0001..1100}")

    assert [entry.name for entry in sandbox.files.list("many")] == [f"{number:04}" for number in range(1, 1101)]


def test_odd_files_are_no_fault_of_the_guest_or_the_farm(box):
    box.run("cd /dev/shm; touch -d @200000000000 late; truncate --size 5E large")

    assert [entry.name for entry in box.files.list("/dev/shm")] == ["large", "late"]
    with pytest.raises(InvalidRequest, match="Input/output error"):
        box.files.read("/proc/1/mem", user="root")
