"""scripts/hardware-report: the contract tests and the benchmarks on the Firecracker of this host, in one report."""
