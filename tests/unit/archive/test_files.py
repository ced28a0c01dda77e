"""The files are what the manual says, and no file is trusted that is not."""

import re
import shutil

import duckdb
import pytest

from gpuledger.errors import GpuledgerError
from gpuledger.ledger.archive import day_file
from gpuledger.ledger.archive.columns import FILE_COLUMNS, FORMAT
from gpuledger.ledger.archive.layout import cluster_of, key_of
from gpuledger.ledger.archive.storage import storage_at
from gpuledger.ledger.entries import EntryKind
from tests.testbed.archive import FORMAT_1, IN_FORMAT_1, Store, catch_up, gathered, hours, same
from tests.testbed.processes import ROOT

FIRST = "cluster_key=prod/day=2025-03-03/entries.parquet"
MANUAL = (ROOT / "docs/archive.md").read_text()


def test_format_1_is_read():
    same(gathered(FORMAT_1, 0, 48), IN_FORMAT_1)


def test_the_manuals_columns_kinds_and_version():
    rows = re.findall(r"^\| (`.*`) \| `([A-Z]+)` \|", MANUAL, re.MULTILINE)
    assert [(name, kind) for names, kind in rows for name in re.findall(r"\w+", names)] == list(FILE_COLUMNS.items())
    assert all(f"\n| `{kind}` |" in MANUAL for kind in EntryKind) and f"This is format {FORMAT}." in MANUAL


def test_the_manuals_query(monkeypatch):
    monkeypatch.chdir(FORMAT_1)
    (query,) = re.findall(r"```sql\n(.*?)```", MANUAL, re.DOTALL)
    assert duckdb.sql(query).fetchall() == [("training", round(0.75 * 3.5, 1))]


def test_any_name_of_a_cluster_stays_text(tmp_path):
    names = ["007", "../a'b\"*[c]=%41\n crc32:", "集群" * 40]
    entries = [each for number, name in enumerate(names) for each in hours(0, 1, f"gpu-{number}", name)]
    folder = tmp_path / "it's [odd]"
    catch_up(folder, Store(entries), 1)
    same(gathered(folder, 0, 1, cluster=names[2]), entries[4:])
    folder.rename(tmp_path / "plain")
    assert {name for (name,) in duckdb.sql(f"SELECT cluster FROM '{tmp_path}/**/*.parquet'").fetchall()} == set(names)


@pytest.mark.parametrize("name", ["", "_", "%5F", "~", "..", "a/b", "é"])
def test_a_folder_names_one_cluster(name):
    assert cluster_of(key_of(name)) == name and "/" not in key_of(name)


def rewrite(path, columns="*", version=1):
    source = f"read_parquet('{FORMAT_1 / FIRST}', hive_partitioning = false)"
    duckdb.sql(f"COPY (SELECT {columns} FROM {source}) TO '{path}' (KV_METADATA {{'gpuledger.format': '{version}'}})")


def flip(path):
    data = bytearray(path.read_bytes())
    data[100] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("path", "harm", "message"),
    [
        (FIRST, lambda path: path.write_bytes(b""), "is damaged: it is empty"),
        (FIRST, lambda path: path.write_bytes(path.read_bytes()[:-9]), "is damaged: it is cut short"),
        (FIRST, flip, "is damaged: its checksum"),
        (FIRST, lambda path: rewrite(path, "* EXCLUDE queue"), "is damaged: its columns"),
        (FIRST, rewrite, "is damaged: gpuledger's metadata"),
        (FIRST, lambda path: rewrite(path, "1 AS new", version=3), "has format 3"),
        (FIRST.replace("-03/", "-04/"), lambda path: shutil.copy(FORMAT_1 / FIRST, path), f"is a copy of {FIRST}"),
        (FIRST.replace("entries", "entries (1)"), lambda path: shutil.copy(FORMAT_1 / FIRST, path), "is not where"),
    ],
)
def test_a_bad_file_is_named_and_left_alone(tmp_path, path, harm, message):
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    harm(tmp_path / path)
    before, named = (tmp_path / path).read_bytes(), f"{tmp_path / path} {message}"
    with pytest.raises(GpuledgerError, match=re.escape(named)):
        gathered(tmp_path, 0, 48)
    # The store has hours for the file only once, since reading them takes most of this test's time.
    errors = catch_up(tmp_path, Store(hours(0, 1, cluster="prod") if harm is flip else []), 1).errors
    assert errors and all(error.startswith(named) for error in errors) and (tmp_path / path).read_bytes() == before


def test_the_checksum_covers_a_file_of_many_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(day_file, "_CHUNK", 1000)
    with (FORMAT_1 / FIRST).open("rb") as file:
        day_file.verify(file, "it")
    flip(shutil.copy(FORMAT_1 / FIRST, tmp_path / "copy"))
    with (tmp_path / "copy").open("rb") as file, pytest.raises(GpuledgerError, match="checksum"):
        day_file.verify(file, "it")


@pytest.mark.parametrize(
    "location", ["s3://key:hush@bucket", "s3://bucket/a?token=hush", "https://a:hush@b", "s3://", ""]
)
def test_a_wrong_location_is_refused_and_not_repeated(location):
    with pytest.raises(GpuledgerError, match="s3://BUCKET/PREFIX") as refusal:
        storage_at(location)
    assert "hush" not in str(refusal.value)
