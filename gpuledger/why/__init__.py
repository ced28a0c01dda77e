"""`gpuledger why`: why a job waits, or why it is slow. Pure."""
