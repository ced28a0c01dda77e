"""Entries kept as Parquet, one file for each cluster and UTC day, in a folder or a bucket."""
