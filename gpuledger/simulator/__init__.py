"""Simulated GPUs with known ground truth, for the demo, the tests and the benchmarks. The reader never uses them."""
