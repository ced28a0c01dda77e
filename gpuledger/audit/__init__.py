"""Pure logic: from a snapshot to findings, a small function a rule."""
