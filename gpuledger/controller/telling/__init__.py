"""Telling owners: when a finding opens and clears, and getting each notice to where it goes."""
