"""Entries from sidecars, each of which knows only its own pod, and says what its tenant lets it. Pure."""
