"""One day's Parquet file: writing it, and making sure of it."""

import os
import tempfile
import uuid
import zlib
from typing import IO

import duckdb

from gpuledger.errors import GpuledgerError
from gpuledger.ledger.archive.columns import FORMAT, as_stored, columns_in, literal
from gpuledger.ledger.archive.contents import Contents
from gpuledger.ledger.archive.layout import Partition, key_of

_FORMAT, _CONTENTS, _CHECKSUM = b"gpuledger.format", b"gpuledger.contents", b"gpuledger.checksum"
# DuckDB writes no checksums of pages, and reads most flipped bits as other figures. So the file's last piece of
# metadata is a CRC-32 of all its other bytes.
_CHECKSUM_START, _DIGITS = b"crc32:", 8
_CHUNK = 1 << 20


class BadFileError(GpuledgerError):
    """A file of the archive is damaged, misplaced or of a newer format."""


def damaged(name: str, why: str) -> BadFileError:
    return BadFileError(f"{name} is damaged: {why}. Restore it, or move it out of the archive")


def path_of(file: IO[bytes]) -> str:
    """Names the open file, even when another run has since replaced it, or it never had a name."""
    return f"/dev/fd/{file.fileno()}"


def prepare(database: duckdb.DuckDBPyConnection) -> None:
    """Caches go by path, and a descriptor's number is used again. By default, DuckDB spills into the working folder."""
    spill = os.path.join(tempfile.gettempdir(), f"gpuledger-{uuid.uuid4()}")
    database.execute(f"SET enable_external_file_cache = false; SET temp_directory = {literal(spill)}")


def _checksum(file: IO[bytes]) -> tuple[int, bytes]:
    """Where in the file it belongs, and what it is."""
    size = os.fstat(file.fileno()).st_size
    tail_start = max(size - _CHUNK, 0)
    before, found, after = os.pread(file.fileno(), _CHUNK, tail_start).rpartition(_CHECKSUM_START)
    crc = 0
    for start in range(0, tail_start, _CHUNK):
        crc = zlib.crc32(os.pread(file.fileno(), min(_CHUNK, tail_start - start), start), crc)
    crc = zlib.crc32(before + found + after[_DIGITS:], crc)
    return tail_start + len(before + found), b"%08x" % crc


def write(database: duckdb.DuckDBPyConnection, entries: str, contents: Contents) -> IO[bytes]:
    """Into a file with no name, so that a killed run leaves nothing behind."""
    file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
    metadata = {
        _FORMAT: str(FORMAT),
        _CONTENTS: contents.to_json(),
        _CHECKSUM: _CHECKSUM_START.decode() + "0" * _DIGITS,
    }
    pairs = ", ".join(f"'{key.decode()}': {literal(value)}" for key, value in metadata.items())
    database.execute(f"""
        COPY ({as_stored(entries)}) TO '{path_of(file)}'
        (FORMAT parquet, COMPRESSION zstd, USE_TMP_FILE false, KV_METADATA {{{pairs}}})""")
    position, checksum = _checksum(file)
    os.pwrite(file.fileno(), checksum, position)
    return file


def read_contents(database: duckdb.DuckDBPyConnection, file: IO[bytes], name: str, place: Partition) -> Contents:
    """Needs only the file's end."""
    if not os.fstat(file.fileno()).st_size:
        raise damaged(name, "it is empty")
    try:
        metadata = dict(database.execute(f"SELECT key, value FROM parquet_kv_metadata('{path_of(file)}')").fetchall())
        columns = database.execute(f"SELECT name, duckdb_type FROM parquet_schema('{path_of(file)}')").fetchall()[1:]
    except (duckdb.Error, UnicodeError) as error:
        raise damaged(name, "it is cut short, or is not Parquet") from error
    version = metadata.get(_FORMAT, b"")
    if version.isdigit() and int(version) > FORMAT:
        raise BadFileError(
            f"{name} has format {int(version)}, and this gpuledger reads formats up to {FORMAT}: upgrade it"
        )
    if columns != columns_in(int(version) if version.isdigit() else FORMAT):
        raise damaged(name, "its columns are not those of an archive")
    try:
        contents = Contents.from_json(metadata[_CONTENTS])
        own_place = Partition(key_of(contents.cluster), contents.day)
        own_path = own_place.path
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise damaged(name, "gpuledger's metadata is not in it") from error
    if own_place != place:
        raise BadFileError(f"{name} is a copy of {own_path}, or was moved from there. Move it out of the archive")
    return contents._replace(has_activity=len(columns) == len(columns_in(FORMAT)))


def verify(file: IO[bytes], name: str) -> None:
    position, checksum = _checksum(file)
    if os.pread(file.fileno(), _DIGITS, position) != checksum:
        raise damaged(name, "its checksum does not match")
