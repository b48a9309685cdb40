"""Reading a Parquet file, or a CSV file in any form that a spreadsheet saves, as columns of numbers."""

import codecs
import csv
import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from raywm.errors import InputError
from raywm.stored import Tree

SAMPLE_BYTES = 2**20  # The form of a CSV file is read from its start.
WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
NUMBER = r"^\s*[+-]?(\d+{0}?\d*|{0}\d+)(e[+-]?\d+)?\s*$"  # With the decimal mark left open.


class Numbers(NamedTuple):
    values: np.ndarray  # [N, F], with NaN for an empty cell.
    names: list[str]  # Of each of the F.


@dataclass(frozen=True)
class TableFile:
    path: Path
    names: list[str]  # Of all its columns.
    table: pa.Table  # Those that were asked for, without the rows that are blank in all of them.
    row_numbers: np.ndarray  # Of each row, as a spreadsheet would show it. Parquet's first is 1.
    decimal_mark: str = "."

    @property
    def about(self) -> Tree:
        """What raywm noted in a file that it wrote."""
        return json.loads((self.table.schema.metadata or {}).get(b"raywm", "{}"))

    def fault(self, row: int, column: str, message: str) -> InputError:
        return InputError(f"{self.path}, row {self.row_numbers[row]}, column {column!r}: {message}", "data")

    def numbers(self, name: str, dtype: type = np.float32) -> Numbers:
        """A column of lists or of structs gives several numbers a row. Times are in seconds."""
        return self._numbers(self.table[name].combine_chunks(), name, dtype)

    def _numbers(self, column: pa.Array, name: str, dtype: type, width: int = 1) -> Numbers:
        """`column` has `width` entries for each row."""
        kind = column.type
        if pa.types.is_struct(kind):
            fields = [(field, part) for field, part in zip(kind, column.flatten(), strict=True) if _is_read(field.type)]
            return side_by_side([self._numbers(part, f"{name}.{field.name}", dtype, width) for field, part in fields])
        if pa.types.is_nested(kind):
            return self._lists(column, name, dtype, width)
        with np.errstate(over="ignore"):  # What overflows is then refused as infinite.
            values: np.ndarray = self._scalars(column, name, width).astype(dtype, copy=False).reshape(-1, width)
        return Numbers(values, [name] if width == 1 else [f"{name}[{index}]" for index in range(width)])

    def _lists(self, column: pa.Array, name: str, dtype: type, width: int) -> Numbers:
        lengths = pc.list_value_length(column).fill_null(-1).to_numpy()
        present = lengths >= 0
        length = int(lengths[present.argmax()]) if present.any() else 1
        for index in np.flatnonzero(present & ((lengths != length) | (lengths == 0)))[:1]:
            raise self.fault(index // width, name, f"holds {lengths[index]} numbers, and needs {max(1, length)}.")
        flat = column.flatten()
        if not present.all():
            places = (present.cumsum() - 1)[:, None] * length + np.arange(length)
            flat = flat.take(pa.array(places.reshape(-1), mask=~present.repeat(length)))
        return self._numbers(flat, name, dtype, width * length)

    def _scalars(self, column: pa.Array, name: str, width: int) -> np.ndarray:
        kind = column.type
        if pa.types.is_temporal(kind):
            if pa.types.is_date(kind):
                column = column.cast(pa.timestamp("s"))
            ticks = column.view(pa.int64() if column.type.bit_width == 64 else pa.int32())
            return ticks.to_numpy(zero_copy_only=False) / {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[column.type.unit]
        if _is_text(kind):
            text = pc.utf8_trim_whitespace(column.cast(pa.string(), safe=False))
            text = pc.if_else(pc.equal(text, ""), None, text)
            pattern = NUMBER.format(re.escape(self.decimal_mark))
            index = pc.index(pc.match_substring_regex(text, pattern, ignore_case=True), False).as_py()
            if index >= 0:
                example = f"1234{self.decimal_mark}5, TRUE or 2027-01-31 12:00:00"
                cell = text[index].cast(pa.binary()).as_py().decode(errors="replace")[:60]
                raise self.fault(index // width, name, f"{cell!r} is not a number. Write one as {example}.")
            column = pc.replace_substring(text, self.decimal_mark, ".")
        return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def side_by_side(parts: list[Numbers]) -> Numbers:
    return Numbers(np.hstack([part.values for part in parts]), [name for part in parts for name in part.names])


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.binary()) or pa.types.is_dictionary(kind)


def _is_read(kind: pa.DataType) -> bool:
    """No network reads the text in an observation."""
    return any(_is_read(field.type) for field in kind) if pa.types.is_struct(kind) else not _is_text(kind)


def read_table(path: Path, wanted: Collection[str]) -> TableFile:
    """Those of the `wanted` columns that the file has."""
    try:
        with path.open("rb") as file:
            start = file.read(SAMPLE_BYTES)
        if start.startswith(WORKBOOKS):
            raise InputError(f"{path} is a workbook or an archive. Save its sheet as CSV.", "data")
        return _read_parquet(path, wanted) if start.startswith(b"PAR1") else _read_csv(path, start, wanted)
    except (pa.ArrowException, csv.Error, UnicodeError) as error:
        raise InputError(f"cannot read {path}: {error}", "data") from None
    except OSError as error:
        raise InputError(
            f"cannot read {path}: {error.strerror or error}. Name a CSV or Parquet file.", "data"
        ) from None


def _read_parquet(path: Path, wanted: Collection[str]) -> TableFile:
    with pq.ParquetFile(path) as file:
        names = file.schema_arrow.names
        table = file.read(_present(path, names, wanted))
    return TableFile(path, names, table, np.arange(1, len(table) + 1))


def _present(path: Path, names: list[str], wanted: Collection[str]) -> list[str]:
    for name in wanted:
        if names.count(name) > 1:
            raise InputError(f"{path} has {names.count(name)} columns named {name!r}. Rename all but one.", "data")
    return [name for name in names if name in wanted]


def _read_csv(path: Path, start: bytes, wanted: Collection[str]) -> TableFile:
    encoding = _encoding(start)
    lines = re.split(r"\r\n|\r|\n", start.decode(encoding, "ignore").removeprefix("\ufeff"))
    # Excel may name the delimiter in a line above the header.
    header = next((index for index, line in enumerate(lines) if line.strip(',;\t" ') and line[:4] != "sep="), None)
    if header is None:
        raise InputError(f"{path} is empty.", "data")
    delimiter = max("\t;,", key=re.sub('"[^"]*"', "", lines[header]).count)
    written, *rows = csv.reader(lines[header : header + 1000], delimiter=delimiter)
    names = [name.strip() for name in written]
    cells = [cell for row in rows for name, cell in zip(names, row, strict=False) if name in wanted]
    mark = _decimal_mark(cells, delimiter)
    present = _present(path, names, wanted)
    table = pyarrow.csv.read_csv(
        path,
        # On one thread, Arrow's own messages give the row.
        pyarrow.csv.ReadOptions(use_threads=False, skip_rows=header + 1, column_names=names, encoding=encoding),
        pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(
            include_columns=present, decimal_point=mark, null_values=[""], strings_can_be_null=True
        ),
    )
    filled = np.any([column.is_valid().to_numpy() for column in table.columns], 0)
    row_numbers = np.flatnonzero(filled) + header + 2
    return TableFile(path, names, table if filled.all() else table.filter(filled), row_numbers, mark)


def _encoding(start: bytes) -> str:
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    try:
        codecs.getincrementaldecoder("utf8")().decode(start)
    except UnicodeDecodeError:
        return "cp1252"  # Excel's plain "CSV" on Western systems.
    return "utf8"


def _decimal_mark(cells: list[str], delimiter: str) -> str:
    """A comma is the mark only where no number has a point. Between commas, "1,234" may be a thousand."""
    fractions = [cell for cell in cells if re.match(NUMBER.format("[.,]"), cell, re.IGNORECASE)]
    if any("." in cell for cell in fractions):
        return "."
    is_sure = any("," in cell and not re.fullmatch(r"\s*[+-]?[1-9]\d{0,2},\d{3}\s*", cell) for cell in fractions)
    return "," if is_sure or delimiter == ";" else "."
