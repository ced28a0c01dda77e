"""The node readers' figures for each card against dcgm-exporter's, over the last hour. Pure."""
