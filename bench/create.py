"""Create to first output, from the warm pool, through the public client."""

import time

from bench.farm import wait_for_full_pool
from sandfarm import Client


def time_once(client: Client, *, streamed: bool) -> float:
    wait_for_full_pool(client)
    started = time.perf_counter()
    with client.create("base") as sandbox:
        operation_id = sandbox.info.operation_id
        if streamed:
            with sandbox.start(["echo", "hi"]) as command:
                output = next(iter(command)).text
                elapsed = time.perf_counter() - started
        else:
            output = sandbox.run(["echo", "hi"]).stdout
            elapsed = time.perf_counter() - started
    was_cold = any(phase.name == "starting" for phase in client.operations.get(operation_id).phases)
    if output != "hi\n" or was_cold:
        raise RuntimeError(f"the trial does not count: output {output!r}, started cold: {was_cold}")
    return elapsed
