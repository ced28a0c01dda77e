"""The base of every failure that a command reports in one line, without a traceback."""


class GpuledgerError(Exception):
    """The message names the cause and, where there is one, the cure."""
