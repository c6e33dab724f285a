"""What Firecracker's guide for production hosts asks of the kernel. Each setting lasts until the next boot.

`root` is the folder that has `sys` and `proc`.
"""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from sandfarm_core.errors import HostError, SetupError
from sandfarm_workers.host.programs import run

ROOT = Path("/")
_CGROUPS, _KVM, _CPU = "sys/fs/cgroup", "sys/module/kvm/parameters", "sys/devices/system/cpu"
_SLOW_CGROUPS_FROM = (6, 0)
_LEAST_TIMER_PERIOD_US = 500  # Linux allows 200. A guest's tick of 1000 Hz still fits.


@dataclass(frozen=True)
class Lapse:
    """A setting that is not as it should be."""

    problem: str
    mend: Callable[[], object]


def _read(path: Path) -> str:
    """Nothing, if this kernel has no such thing."""
    try:
        return path.read_text().strip()
    except FileNotFoundError:
        return ""


def _writing(path: Path, value: object) -> Callable[[], object]:
    return lambda: path.write_text(str(value))


def _moves_between_cgroups_slowly(root: Path) -> bool:
    return tuple(map(int, re.findall(r"\d+", _read(root / "proc/sys/kernel/osrelease"))[:2])) >= _SLOW_CGROUPS_FROM


def _favordynmods(root: Path) -> Lapse | None:
    mounts = [line.split() for line in _read(root / "proc/self/mounts").splitlines()]
    cgroups = {path: options for _, path, kind, options, *_ in mounts if kind in ("cgroup", "cgroup2")}
    if not _moves_between_cgroups_slowly(root) or any("favordynmods" in each.split(",") for each in cgroups.values()):
        return None

    def remount() -> None:
        if (options := cgroups.get(f"/{_CGROUPS}")) is None:
            raise HostError("on cgroup v1, add cgroup_favordynmods=true to the kernel's command line")
        # The kernel drops the options that a remount leaves out, such as nsdelegate.
        run("mount", "-o", f"remount,{options},favordynmods", root / _CGROUPS)

    return Lapse("cgroups lack `favordynmods`, so every start of a microVM waits for the kernel", remount)


def _nx_huge_pages(root: Path) -> Lapse | None:
    """Where the CPU has the flaw, this is its mitigation, and must stay."""
    file, flaw = root / _KVM / "nx_huge_pages", _read(root / _CPU / "vulnerabilities/itlb_multihit")
    if flaw != "Not affected" or not _moves_between_cgroups_slowly(root) or _read(file) in ("", "never"):
        return None
    return Lapse("KVM starts a thread for each microVM against a flaw that this CPU lacks", _writing(file, "never"))


def _smt(root: Path) -> Lapse | None:
    if _read(root / _CPU / "smt/active") != "1":
        return None
    problem = "SMT is on, so sandboxes that share a core may learn each other's data"
    return Lapse(problem, _writing(root / _CPU / "smt/control", "off"))


def _ksm(root: Path) -> Lapse | None:
    file = root / "sys/kernel/mm/ksm/run"
    if _read(file) != "1":
        return None
    # 2 also separates the pages that are merged already.
    return Lapse("the kernel merges equal pages, which can show one process what another holds", _writing(file, 2))


def _timer_period(root: Path) -> Lapse | None:
    file = root / _KVM / "min_timer_period_us"
    if (period_us := int(_read(file) or _LEAST_TIMER_PERIOD_US)) >= _LEAST_TIMER_PERIOD_US:
        return None
    problem = f"a guest may keep the host busy with a timer every {period_us} µs"
    return Lapse(problem, _writing(file, _LEAST_TIMER_PERIOD_US))


def _swap(root: Path) -> Lapse | None:
    names = [line.split()[0] for line in _read(root / "proc/swaps").splitlines()[1:]]
    on_disk = [name.replace("\\040", " ") for name in names if not name.startswith("/dev/zram")]
    if not on_disk:
        return None
    return Lapse(f"memory may be left on a disk, in the swap {', '.join(on_disk)}", lambda: run("swapoff", *on_disk))


SETTINGS = {
    "favordynmods": _favordynmods,
    "nx_huge_pages": _nx_huge_pages,
    "smt": _smt,
    "ksm": _ksm,
    "timer_period": _timer_period,
    "swap": _swap,
}


def lapses(root: Path = ROOT, left_alone: Collection[str] = ()) -> dict[str, Lapse]:
    if unknown := sorted(set(left_alone) - SETTINGS.keys()):
        raise SetupError(f"there is no setting {unknown[0]!r}; there are {', '.join(SETTINGS)}")
    return {name: lapse for name, find in SETTINGS.items() if name not in left_alone and (lapse := find(root))}


def tune(root: Path = ROOT, left_alone: Collection[str] = ()) -> dict[str, str | None]:
    """Mend every lapse that can be. Returns their names, each with the reason if it remains."""
    outcomes: dict[str, str | None] = {}
    for name, lapse in lapses(root, left_alone).items():
        try:
            lapse.mend()
        except (OSError, HostError) as error:
            outcomes[name] = str(error)
        else:
            is_ignored = SETTINGS[name](root) is not None
            outcomes[name] = "the kernel ignored it, as it may from inside a container" if is_ignored else None
    return outcomes
