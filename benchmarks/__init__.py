"""Speed, memory and accuracy. Each figure is measured beside its peer in one run, and given as a ratio."""
