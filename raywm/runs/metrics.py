"""A trial's metrics: a Parquet table, and a journal of the rows that are newer than it."""

import hashlib
import json
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from raywm import stored
from raywm.errors import InputError
from raywm.stored import Tree

TABLE = "metrics.parquet"
JOURNAL = "metrics.jsonl"
_JOURNAL_ROWS = 20_000


def _table(rows: list[Tree]) -> pa.Table:
    # A metric may first appear in any row.
    names = dict.fromkeys(name for row in rows for name in row)
    return pa.table({name: [row.get(name) for row in rows] for name in names})


def join(tables: list[pa.Table]) -> pa.Table:
    tables = [table for table in tables if len(table)]
    return pa.concat_tables(tables, promote_options="permissive") if tables else pa.table({})


def _digest(table: pa.Table) -> bytes:
    """Parquet's own checksums cover its pages, but neither their headers nor the footer with the columns' names."""
    digest = hashlib.sha256()
    for name, column in zip(table.column_names, table.columns, strict=True):
        digest.update(name.encode())
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            values = np.asarray(column.to_numpy(), "<f8")
            digest.update((values if np.isfinite(values).all() else np.nan_to_num(values, nan=-np.pi)).data)
        else:
            digest.update(json.dumps(column.to_pylist()).encode())
    return digest.hexdigest().encode()


def _read_table(path: Path) -> pa.Table:
    if not path.exists():
        return pa.table({})
    try:
        table = pq.ParquetFile(path, page_checksum_verification=True).read(use_threads=False)
        version = int(table.schema.metadata[b"raywm.format"])
        expected = table.schema.metadata.get(b"raywm.sha256")
        if version <= stored.FORMATS["metrics"] and expected and expected != _digest(table):
            raise ValueError("its checksum does not match its contents")
    except (pa.ArrowException, OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged ({error}). Delete it to go on without its rows.") from None
    stored.check_format("metrics", version, path)
    return table


def write_table(folder: Path, table: pa.Table) -> None:
    footer = {"raywm.format": str(stored.FORMATS["metrics"]), "raywm.sha256": _digest(table)}
    sink = pa.BufferOutputStream()
    pq.write_table(table.replace_schema_metadata(footer), sink, compression="zstd", write_page_checksum=True)
    stored.write_atomic(folder / TABLE, memoryview(sink.getvalue()))


def _read_journal(folder: Path, offset: int = 0) -> list[bytes]:
    try:
        with (folder / JOURNAL).open("rb") as file:
            file.seek(offset)
            return file.readlines()
    except FileNotFoundError:
        return []


def _parse(line: bytes) -> Tree | None:
    """None for a line that a kill has torn, or that is still being written."""
    try:
        row = json.loads(line)
    except ValueError:
        return None
    return row if isinstance(row, dict) and line.endswith(b"\n") else None


def read_metrics(folder: Path) -> pa.Table:
    """Every row so far, also while the trial runs."""
    # The journal is read first, as it is emptied only after the table has taken its rows.
    lines = _read_journal(folder)
    table = _read_table(folder / TABLE)
    last = table["iteration"][-1].as_py() if len(table) else -1
    rows = [row for row in map(_parse, lines) if row and row["iteration"] > last]
    return join([table, _table(rows)])


def _between(table: pa.Table, after: int, last: int) -> pa.Table:
    if not len(table):
        return table
    start, stop = np.searchsorted(table["iteration"].to_numpy(), [after, last], "right")
    return table.slice(start, max(0, stop - start))


def read_rows(folder: Path, after: int, last: int) -> list[Tree]:
    """The rows of the iterations from `after + 1` to `last`."""
    return _between(read_metrics(folder), after, last).to_pylist()


class MetricsTail:
    """Gives each row of a running trial once, usually at the cost of reading the new lines of its journal."""

    def __init__(self, folder: Path, after: int) -> None:
        self._folder = folder
        self._given = after
        self._offset = 0
        # Validation's columns are there from the first row on, so that a callback need not test for them.
        self._columns: dict[str, None] = {"eval_return": None, "eval_return_std": None}

    def read(self, last: int) -> list[Tree]:
        """The new rows up to iteration `last`. As in the table, a metric that a row lacks is None."""
        if last <= self._given:
            return []
        rows = self._from_journal(last)
        if [row["iteration"] for row in rows] != list(range(self._given + 1, last + 1)):
            # The journal has been moved into the table since the last call.
            rows = read_rows(self._folder, self._given, last)
            self._offset = 0
        self._given = last
        self._columns |= dict.fromkeys(name for row in rows for name in row)
        return [row | {name: None for name in self._columns if name not in row} for row in rows]

    def _from_journal(self, last: int) -> list[Tree]:
        rows = []
        for line in _read_journal(self._folder, self._offset):
            row = _parse(line)
            if row is None or row["iteration"] > last:
                break
            self._offset += len(line)
            if row["iteration"] > self._given:
                rows.append(row)
        return rows


class MetricsLog:
    def __init__(self, folder: Path, iteration: int) -> None:
        """Drops rows past `iteration`, which are about to be computed again."""
        self._folder = folder
        self._pending = 0
        self._journal = (folder / JOURNAL).open("ab", buffering=0)
        self._compact(iteration)

    def add(self, row: Tree) -> None:
        self._journal.write(json.dumps(row).encode() + b"\n")
        self._pending += 1
        if self._pending == _JOURNAL_ROWS:
            self._compact()

    def sync(self) -> None:
        os.fsync(self._journal.fileno())

    def close(self) -> None:
        with self._journal:
            self._compact()
        (self._folder / JOURNAL).unlink()

    def _compact(self, last: int | None = None) -> None:
        table = read_metrics(self._folder)
        if last is not None:
            table = _between(table, -1, last)
        if len(table):
            write_table(self._folder, table)
        else:
            (self._folder / TABLE).unlink(missing_ok=True)
        self._journal.truncate(0)
        self._pending = 0
