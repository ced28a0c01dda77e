"""Units, in seconds and in bytes. Pure."""

HOUR, DAY = 3600, 86400
GIB = 1024**3
