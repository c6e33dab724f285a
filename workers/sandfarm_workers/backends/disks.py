"""A sandbox's own disk: a sparse ext4 image, which holds the upper layer of its root file system."""

from pathlib import Path

from sandfarm_workers.programs import run
from sandfarm_workers.templates.cache import Cache

DISK = "disk.ext4"


def blank_disk(cache: Cache, size_mib: int) -> Path:
    def format_disk(folder: Path) -> None:
        with (folder / DISK).open("wb") as image:
            image.truncate(size_mib << 20)
        # Features are named, since a new host's defaults may be unknown to the guest kernel. No journal: a disk
        # does not outlive a crash.
        features = "none,sparse_super2,large_file,huge_file,filetype,dir_index,dir_nlink,ext_attr,extent,flex_bg"
        extended = "lazy_itable_init=1,nodiscard,num_backup_sb=0"
        options = ("-b", "4096", "-I", "256", "-i", "8192", "-m", "0", "-O", f"{features},uninit_bg", "-E", extended)
        run("mkfs.ext4", "-q", *options, folder / DISK)

    return cache.folder(f"blank-disks/{size_mib}", format_disk) / DISK


def copy_disk(source: Path, target: Path) -> None:
    run("cp", "--sparse=auto", "--reflink=auto", source, target)
