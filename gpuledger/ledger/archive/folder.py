"""An archive in a folder."""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from gpuledger.ledger.archive.layout import CLUSTER_FOLDER, MARKER
from gpuledger.ledger.archive.storage import Opened, StorageError

# One name will do, since it is written under the lock. So the next write removes what a killed run left.
_UNFINISHED = ".unfinished"


def _version(status: os.stat_result) -> str:
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Folder:
    def __init__(self, path: str) -> None:
        self._root = Path(os.path.expanduser(path))
        self.name = str(self._root)

    @contextlib.contextmanager
    def _trying_to(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StorageError(f"cannot {verb} {error.filename or self.name}: {error.strerror}") from error

    def sizes(self) -> dict[str, int]:
        def refuse(error: OSError) -> None:
            # The root of a volume has lost+found, which only root may read.
            if Path(error.filename) == self._root or CLUSTER_FOLDER in error.filename:
                raise error

        with self._trying_to("read"):
            paths: list[Path] = []
            for folder, inner, names in os.walk(self._root, onerror=refuse, followlinks=True):
                inner[:] = [name for name in inner if not name.startswith(".")]  # such as a file server's snapshots
                paths += (Path(folder, name) for name in names if name == MARKER or name.endswith(".parquet"))
            return {path.relative_to(self._root).as_posix(): path.stat().st_size for path in paths}

    def open(self, path: str, last_bytes: int | None = None) -> Opened | None:
        with self._trying_to("read"):
            try:
                file = (self._root / path).open("rb", buffering=0)
            except FileNotFoundError:
                return None
            return Opened(file, _version(os.fstat(file.fileno())))

    def prepare(self) -> list[str]:
        with self._trying_to("write to"):
            self._root.mkdir(parents=True, exist_ok=True)
            (self._root / MARKER).open("ab").close()
        return []

    def replace(self, path: str, file: IO[bytes], version: str | None) -> bool:
        target, unfinished = self._root / path, self._root / _UNFINISHED
        with self._trying_to("write to"), (self._root / MARKER).open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # the kernel drops it with the process
            # Opening, unlike stat, makes NFS ask its server.
            with contextlib.ExitStack() as stack:
                if present := self.open(path):
                    stack.enter_context(present.file)
                if (present and present.version) != version:
                    return False
            try:
                unfinished.unlink(missing_ok=True)
                with unfinished.open("wb") as copy:
                    file.seek(0)
                    shutil.copyfileobj(file, copy)
                    copy.flush()
                    os.fsync(copy.fileno())
                target.parent.mkdir(parents=True, exist_ok=True)
                unfinished.replace(target)
            finally:
                unfinished.unlink(missing_ok=True)
            for folder in target.parents[:3]:
                _sync(folder)
        return True
