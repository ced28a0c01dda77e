"""Stand-ins for the GPU and for what cannot run here, and helpers that the test suites and benchmarks share."""
