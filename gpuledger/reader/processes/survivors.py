"""Which PIDs still name the same process, in one call to the kernel and with no look into /proc."""

import contextlib
import os
import select
from collections.abc import Container, KeysView

_MOST = 512  # each takes a file descriptor, of which a container may have only 1,024


class Survivors:
    """It follows no PID where the kernel has no pidfds, or where `proc_root` shows another PID namespace than ours."""

    def __init__(self, proc_root: str) -> None:
        self._root, self._exits = proc_root, select.poll()
        self._descriptors: dict[int, int] = {}

    def _is_in_our_namespace(self, pid: int) -> bool:
        is_ours = os.readlink("/proc/self") == str(os.getpid())
        return is_ours and os.path.samefile(f"{self._root}/{pid}/stat", f"/proc/{pid}/stat")

    def follow(self, pid: int) -> None:
        """The process that has this PID now."""
        self.forget(pid)
        with contextlib.suppress(OSError, AttributeError):  # not every build of Python has the call
            if len(self._descriptors) < _MOST and self._is_in_our_namespace(pid):
                self._descriptors[pid] = os.pidfd_open(pid)
                self._exits.register(self._descriptors[pid], select.POLLIN)

    def forget(self, pid: int) -> None:
        if (descriptor := self._descriptors.pop(pid, None)) is not None:
            self._exits.unregister(descriptor)
            os.close(descriptor)

    def among(self, wanted: Container[int]) -> KeysView[int]:
        """Those that have not ended. Any other is no longer followed."""
        ended = {descriptor for descriptor, _ in self._exits.poll(0)}
        for pid in [pid for pid, each in self._descriptors.items() if each in ended or pid not in wanted]:
            self.forget(pid)
        return self._descriptors.keys()
