"""`sandfarm eval`, from the command's start to its exit: beside OpenAI's harness, and at ten times the size."""

import argparse
import tempfile
from pathlib import Path

from bench.baselines import OpenAiHarness
from bench.farm import SANDFARM, environment, running_farm, wait_for_full_pool
from bench.humaneval import require_all_passed, write_samples
from bench.meters import MemoryWatch, time_command
from sandfarm import Client

MOST_AGAINST_HARNESS, MOST_AGAINST_SMALL = 1 / 3, 11


def time_once(client: Client, farm: Path, problems: Path, samples: Path) -> tuple[float, MemoryWatch]:
    results = samples.with_name("results.jsonl")
    argv = [*SANDFARM, "eval", f"--problems={problems}", f"--samples={samples}", f"--out={results}"]
    wait_for_full_pool(client)
    with MemoryWatch(farm) as memory:
        elapsed = time_command(argv, environment(farm))
    require_all_passed(samples, results)
    return elapsed, memory


def run(options: argparse.Namespace) -> bool:
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        folder, farm = Path(name), Path(name, "farm")
        warm_up, small, large = (write_samples(options.problems, copies, folder) for copies in (1, 10, 100))
        harness_s = OpenAiHarness().time_once(options.problems, small)  # before the farm, which would take a share
        with running_farm(farm, options.backend) as client:
            time_once(client, farm, options.problems, warm_up)
            small_s, small_memory = time_once(client, farm, options.problems, small)
            large_s, large_memory = time_once(client, farm, options.problems, large)
    print("| Work | Time | Ratio | API's RSS, before and peak | Redis's RSS, before and peak |\n|---|---|---|---|---|")
    print(f"| OpenAI's harness, 1,640 samples | {harness_s:.2f} s | | | |")
    for count, seconds, ratio, memory in [
        ("1,640", small_s, f"{small_s / harness_s:.2f}× the harness", small_memory),
        ("16,400", large_s, f"{large_s / small_s:.1f}× 1,640 samples", large_memory),
    ]:
        cells = [f"{memory.before[service]:.0f}, {memory.peak[service]:.0f} MiB" for service in ("API", "Redis")]
        print(f"| `sandfarm eval`, {count} samples | {seconds:.2f} s | {ratio} | {' | '.join(cells)} |")
    return small_s / harness_s <= MOST_AGAINST_HARNESS and large_s / small_s <= MOST_AGAINST_SMALL
