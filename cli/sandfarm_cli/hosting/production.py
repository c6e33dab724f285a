"""Says what a Firecracker host's kernel lacks for production, and sets it when asked."""

from pathlib import Path

from sandfarm_core.errors import SetupError
from sandfarm_workers.host import tuning
from sandfarm_workers.machines.backends import preflight, timer_threads


def kernel_advice(root: Path = tuning.ROOT) -> list[str]:
    lines = [f"{name}: {lapse.problem}. `sandfarm tune` sets this" for name, lapse in tuning.lapses(root).items()]
    if not timer_threads.are_visible(root / "proc"):
        lines.append(
            "the kernel's threads cannot be seen from here, so the CPU time of a microVM's timer is outside its "
            "limit. Run the worker in the host's PID namespace"
        )
    return lines


def tune_machine(left_alone: list[str]) -> bool:
    """Returns whether all is then as it should be."""
    if problem := preflight.kvm_problem():
        raise SetupError(f"nothing was changed, since this machine cannot run Firecracker: {problem}")
    outcomes = tuning.tune(left_alone=left_alone)
    for name, failure in outcomes.items():
        print(f"FAIL  {name}: {failure}" if failure else f"set   {name}")
    if not outcomes:
        print("ok    nothing needs to change")
    return not any(outcomes.values())
