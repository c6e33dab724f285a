"""File systems that a test can fill."""

import os
import subprocess
from contextlib import contextmanager, suppress


@contextmanager
def _mounted(image, folder, options):
    subprocess.run(["mount", "-o", options, image, folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
        image.unlink()


@contextmanager
def small_disk(folder, size_mib):
    """Mounts one at `folder`. Its image is sparse, and stays so when it is filled."""
    image = folder.with_name(f"{len(os.listdir(folder.parent))}.ext4")
    folder.mkdir()
    options = ["-q", "-m0", "-O^has_journal", "-Elazy_itable_init=1,nodiscard"]
    subprocess.run(["mkfs.ext4", *options, image, f"{size_mib}M"], check=True, capture_output=True)
    with _mounted(image, folder, "loop,noinit_itable"):
        yield folder


@contextmanager
def filled(folder, leaving_mib=0):
    """Yields a function that takes whatever has become free since."""
    filler = folder / "lost+found" / "filler"
    with filler.open("wb") as file:

        def fill():
            # What becomes free meanwhile is left alone: it is the reserve that a host gives up for its writers.
            status = os.statvfs(folder)
            wanted, step = status.f_bavail * status.f_frsize - (leaving_mib << 20), 1 << 40
            while step >= 4096:
                with suppress(OSError):
                    if step <= wanted:
                        os.posix_fallocate(file.fileno(), os.fstat(file.fileno()).st_size, step)
                        wanted -= step
                        continue
                step //= 2

        try:
            fill()
            yield fill
        finally:
            filler.unlink()
            file.truncate(0)  # A process that is starting may hold it open.


@contextmanager
def disk_with_reflinks(folder, size_mib):
    """Mounts an XFS at `folder`."""
    image = folder.with_name(f"{folder.name}.xfs")
    folder.mkdir()
    image.touch()
    os.truncate(image, size_mib << 20)
    subprocess.run(["mkfs.xfs", "-q", "-K", "-m", "reflink=1", image], check=True)
    with _mounted(image, folder, "loop"):
        yield folder
