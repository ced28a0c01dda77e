"""Pure logic: from a pod or a job object to its identity and its GPU request. Nothing here does I/O."""
