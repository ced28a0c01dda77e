"""gpuledger-controller: a GPUUsage for each job, notices about findings, and reclaiming idle cards."""
