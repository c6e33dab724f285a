import argparse
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from bench.__main__ import BENCHMARKS, ROWS
from bench.farm import SANDFARM
from bench.hardware.facts import host_facts
from bench.hardware.outcomes import read_cases, tally
from bench.hardware.privacy import private_words, without_private_parts
from bench.tables import markdown_table
from sandfarm_core.errors import SandfarmError
from sandfarm_core.settings import load_settings
from sandfarm_workers.host.cache import Cache
from sandfarm_workers.machines.backends import preflight
from sandfarm_workers.machines.backends.firecracker_release import find_firecracker

CHECKOUT = Path(__file__).parents[2]
REPORT = CHECKOUT / ".cache/hardware-report.md"
_MOST_CHARACTERS = 30_000  # of one log


@dataclass
class Report:
    """It is written after each part, so a host that hangs leaves what came before."""

    summary: dict[str, str]
    sections: list[str] = field(default_factory=list)
    has_failed: bool = False

    def add(self, title: str, text: str) -> None:
        self.sections.append(f"## {title}\n\n{text.strip()}")
        table = markdown_table(["Part", "Outcome"], [list(row) for row in self.summary.items()])
        whole = "\n\n".join(["# Sandfarm's hardware report", table, *self.sections])
        with REPORT.open("w") as file:
            print(without_private_parts(whole, private_words(CHECKOUT)), file=file, flush=True)
            os.fsync(file.fileno())


def _verbatim(text: str) -> str:
    return f"````\n{text.strip()[-_MOST_CHARACTERS:]}\n````"


def _run(*argv: str) -> tuple[int, str]:
    """Shows the output too. After Ctrl-C it waits for the program to take its farm down."""
    lines = []
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace") as child:
        assert child.stdout
        try:
            for line in child.stdout:
                print(line, end="", flush=True)
                lines.append(line)
        except KeyboardInterrupt:
            print(child.stdout.read())
            raise
    return child.returncode, "".join(lines)


def run_tests(report: Report, arguments: list[str], scratch: Path, time_scale: float) -> None:
    junit = scratch / "junit.xml"
    options = [
        "--kvm",
        "--full",
        "--ignore=tests/harnesses",
        f"--timeout={900 * time_scale}",
        "--verbose",
        "--tb=short",
    ]
    options += ["-p", "no:cacheprovider", f"--basetemp={scratch}/tests", f"--junitxml={junit}"]
    status, output = -signal.SIGINT, "It was interrupted."
    try:
        status, output = _run(sys.executable, "-m", "pytest", *options, *arguments)
    finally:
        cases = read_cases(junit)
        failed = [case for case in cases if case.outcome == "failed"]
        report.has_failed |= status != 0
        report.summary["Contract tests"] = tally(cases) + ("" if status in (0, 1) else f"; pytest ended with {status}")
        rows = [[case.outcome, f"{case.seconds:.1f}", "`{}`".format(case.name.replace("|", r"\|"))] for case in cases]
        parts = [markdown_table(["Outcome", "Seconds", "Test"], rows)] if rows else []
        parts += [f"### {case.name}\n\n{_verbatim(case.details)}" for case in failed]
        report.add("Contract tests", "\n\n".join([*parts, _verbatim(output)] if status and not failed else parts))


def run_benchmark(report: Report, name: str, trials: int | None) -> None:
    """The targets were set for containers, so only a benchmark that has no figure counts as a failure."""
    options = ["--backend=firecracker", *([f"--trials={trials}"] if trials else [])]
    status, output = _run(sys.executable, "-m", "bench", *options, name)
    figures = [line for line in output.splitlines() if line.startswith("|")]
    report.has_failed |= not figures
    report.summary[f"Benchmark `{name}`"] = "measured" if figures else f"failed with status {status}"
    report.add(f"Benchmark `{name}`", output.partition(f"## {name}\n")[2] if figures else _verbatim(output))


def parse_options() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        prog="scripts/hardware-report", epilog="Further arguments go to pytest, and select tests.", allow_abbrev=False
    )
    parser.add_argument("--bench", metavar="NAME,...", default=",".join(ROWS), help="by default %(default)s")
    parser.add_argument("--trials", type=int, metavar="N", help="in place of each benchmark's own number")
    options, for_pytest = parser.parse_known_args()
    options.bench = list(filter(None, options.bench.split(",")))
    if unknown := set(options.bench) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {min(unknown)!r}; choose from {', '.join(BENCHMARKS)}")
    return options, for_pytest


def main() -> int:
    options, for_pytest = parse_options()
    preflight.require([preflight.root_check(), *preflight.kernel_checks("firecracker")])
    settings = load_settings()
    release = find_firecracker(settings, Cache(CHECKOUT / ".cache/hardware"))
    os.environ["SANDFARM_FIRECRACKER_DIR"] = str(release.jailer.parent.absolute())  # Every farm uses the one named.
    report = Report(
        dict.fromkeys(["Contract tests", *(f"Benchmark `{name}`" for name in options.bench)], "not finished")
    )
    with tempfile.TemporaryDirectory(prefix="sandfarm-", dir="/var/tmp") as scratch:
        facts = {"Started": time.strftime("%F %R UTC", time.gmtime()), "Arguments": shlex.join(sys.argv[1:]) or "none"}
        facts |= host_facts(release.version, Path(scratch))
        report.add("Host", markdown_table(["Fact", "Value"], [list(row) for row in facts.items()]))
        try:
            report.add("sandfarm doctor", _verbatim(_run(*SANDFARM, "doctor", "--backend=firecracker")[1]))
            run_tests(report, for_pytest, Path(scratch), settings.time_scale)
            for name in options.bench:
                run_benchmark(report, name, options.trials)
        finally:
            print(f"\nThe report is {REPORT}. It has been sent nowhere. Please read it, and attach it to an issue.")
    return report.has_failed


try:
    sys.exit(main())
except SandfarmError as error:
    sys.exit(str(error))
except KeyboardInterrupt:
    sys.exit(130)
