"""Entries from the series of dcgm-exporter. Pure: the store is passed in."""
