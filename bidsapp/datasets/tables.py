"""Tables: read as people save them, written so that a spreadsheet shows text as text."""

import csv
import io
import math
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import pairwise, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from bidsapp.datasets.files import read_text, write_text
from bidsapp.errors import DataError

MISSING = {"", "n/a", "na", "nan", "#n/a", "null", "-"}
DELIMITERS = "\t,;"
FORMULA_STARTS = ("=", "+", "-", "@")
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
THOUSANDS_OR_DECIMAL = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
YES, NO = {"1", "1.0", "yes", "y", "true"}, {"0", "0.0", "no", "n", "false"}
# What pasting and fixed-width exports leave in a cell: NUL, the soft hyphen, and marks of zero width.
INVISIBLE = re.compile(r"[\x00\xad\u200b\u200e\u200f\u2060\ufeff]")
# BIDS hides the age of the very old as `89+`, and HIPAA as `90+`.
CAPPED_AGE = re.compile(r"(89|90) ?\+")
# What a table's name ends in after "Save as" in a spreadsheet.
SAVED_AS = (".tsv", ".csv", ".txt", ".tsv.csv", ".tsv.txt", ".xlsx", ".xls", ".ods")


@dataclass(frozen=True)
class Row:
    """One row's cells by lower-case column name; a missing value is None."""

    cells: Mapping[str, str | None] = field(default_factory=dict)
    place: str = ""
    # Why its times could not be read. That stops only those who ask for one.
    fault: str | None = None

    def text(self, column: str) -> str | None:
        """Return a cell's text. In a column of ages, `89+` gives its lower bound."""
        name = column_name(column)
        text = self.cells.get(name)
        if text is None:
            return None
        text = unicodedata.normalize("NFKC", text)
        capped = CAPPED_AGE.fullmatch(text)
        return capped[1] if capped and "age" in name.split("_") else text

    def number(self, column: str, low: float = -math.inf, high: float = math.inf) -> float | None:
        text = self.text(column)
        if text is None:
            return None
        if not NUMBER.fullmatch(text):
            raise DataError(f"{self.place}: {column} is {text!r}, which is not a number")
        if THOUSANDS_OR_DECIMAL.fullmatch(text):
            readings = f"{text.replace(',', '')} or {text.replace(',', '.')}"
            raise DataError(f"{self.place}: {column} is {text}, which is ambiguous; write {readings}")
        value = float(text.replace(",", "."))
        if not low <= value <= high:
            raise DataError(f"{self.place}: {column} is {text}, outside {low:g} to {high:g}")
        return value

    def flag(self, column: str) -> bool | None:
        text = self.text(column)
        if text is not None and text.lower() not in YES | NO:
            raise DataError(f"{self.place}: {column} is {text!r}; write 1 or 0, yes or no")
        return None if text is None else text.lower() in YES

    def time(self, column: str) -> datetime | None:
        """One without a zone is taken as UTC, so that any two can be compared."""
        if self.fault:
            raise DataError(self.fault)
        if (text := self.text(column)) is None:
            return None
        try:
            time = datetime.fromisoformat(text.upper())
        except ValueError as error:
            raise DataError(f"{self.place}: {column} is {text!r}; write it as 2020-01-31T14:05:00") from error
        return time.replace(tzinfo=time.tzinfo or UTC)


@dataclass(frozen=True)
class Cells(Mapping[str, str]):
    """A visit's cells that have a value, by `column_name`. An earlier row's value comes before a later row's."""

    rows: tuple[Row, ...] = ()

    def row_with(self, column: str) -> Row:
        return next((row for row in self.rows if row.text(column) is not None), Row())

    def number(self, column: str, low: float = -math.inf, high: float = math.inf) -> float | None:
        return self.row_with(column).number(column, low, high)

    def flag(self, column: str) -> bool | None:
        return self.row_with(column).flag(column)

    def category(self, column: str) -> str | None:
        """One spelling for each value: `Yes`, `true` and `1` are `1`; `2,0` is `2`; `Left  MCA` is `left mca`."""
        text = " ".join(self.get(column, "").lower().split())
        if text in YES | NO:
            return str(int(text in YES))
        is_number = NUMBER.fullmatch(text) and not THOUSANDS_OR_DECIMAL.fullmatch(text)
        return f"{float(text.replace(',', '.')):.15g}" if is_number else text or None

    def place(self, column: str) -> str:
        """The file and line, to start an error about this cell with."""
        return self.row_with(column).place or "participants.tsv or the sessions table"

    def __getitem__(self, column: str) -> str:
        if (text := self.row_with(column).text(column)) is None:
            raise KeyError(column)
        return text

    def __iter__(self) -> Iterator[str]:
        return iter({name: None for row in self.rows for name, text in row.cells.items() if text is not None})

    def __len__(self) -> int:
        return sum(1 for _ in self)


class Record(NamedTuple):
    """The cells of a row that is not empty, and the lines that it spans: `lines[start:stop]`."""

    cells: list[str]
    start: int
    stop: int


@dataclass(frozen=True)
class Table:
    """A table's text, taken apart."""

    path: Path
    delimiter: str
    header: Record
    records: list[Record]

    @property
    def columns(self) -> list[str]:
        """Each column's `column_name`, which is empty for an unnamed one."""
        return [column_name(cell) for cell in self.header.cells]

    def rows(self) -> list[Row]:
        """Return a row for each record."""
        columns = self.columns
        if repeated := {name for name in columns if name and columns.count(name) > 1}:
            raise DataError(f"{self.path}: the column {min(repeated)} appears twice")
        rows = []
        for record in self.records:
            place = f"{self.path}, line {record.stop}"
            if any(record.cells[len(columns) :]):
                raise DataError(f"{place}: {len(record.cells)} cells under a header of {len(columns)}")
            cells = zip_longest(columns, record.cells, fillvalue="")
            rows.append(Row({name: _unless_missing(cell) for name, cell in cells if name}, place))
        return rows


def column_name(text: str) -> str:
    return re.sub(r"[\s_-]+", "_", text.strip().lower())


def split_lines(text: str) -> list[str]:
    """Split at CR, LF and CRLF alone, and keep the line endings."""
    return io.StringIO(text, newline="").readlines()


def parse_table(text: str, key: str, path: Path) -> Table:
    """Find the header, which is the first line with the column `key`, and the records under it."""
    for delimiter in DELIMITERS:
        records = _split_records(text, delimiter, path)
        for position, record in enumerate(records):
            if key in map(column_name, record.cells):
                table = Table(path, delimiter, record, records[position + 1 :])
                _check_quotes(table)
                return table
    raise DataError(f"{path}: no header line with a {key} column")


def read_rows(path: Path, key: str) -> list[Row]:
    """Read the rows of a table that has the column `key`."""
    return parse_table(read_text(path), key, path).rows()


def read_keyed_rows(path: Path, key: str, prefix: str) -> dict[str, Row]:
    """Read a table's `rows_by_label`. One that is not there has no rows."""
    return rows_by_label(read_rows(path, key), key, prefix) if table_exists(path) else {}


def rows_by_label(rows: Iterable[Row], key: str, prefix: str) -> dict[str, Row]:
    """Index rows by the label in their column `key`, in lower case and without its prefix."""
    by_label: dict[str, Row] = {}
    for row in rows:
        label = (row.text(key) or "").lower().removeprefix(prefix)
        if not label:
            raise DataError(f"{row.place}: {key} is empty")
        if label in by_label:
            raise DataError(f"{row.place}: {prefix}{label} is a duplicate of {by_label[label].place}")
        by_label[label] = row
    return by_label


def table_exists(path: Path) -> bool:
    """Tell whether an optional table is there. Raises if it is there only under another name."""
    if os.path.lexists(path):
        return True
    if copies := saved_copies(path):
        raise DataError(f"{copies[0]}: is not read under this name; save it as {path.name}, as text or CSV")
    return False


def saved_copies(path: Path) -> list[Path]:
    """List the files that were probably meant to be this table, such as `participants.csv`."""
    names = {path.stem.lower() + ending for ending in SAVED_AS}
    return sorted(other for other in path.parent.glob("*.*") if other.name.lower() in names and other != path)


def write_table(path: Path, records: Iterable[Mapping[Any, Any]]) -> None:
    """A BIDS table whose columns are the records' keys, in order of appearance."""
    rows = list(records)
    columns = list(dict.fromkeys(column for row in rows for column in row))
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    write_text(path, text.getvalue())


def find_row(rows: Mapping[str, Row], key: str, label: str) -> Row:
    """A label's row, also where a spreadsheet has dropped its leading zeros. `sub-1` is not `sub-01`, though."""
    number = str(int(label)) if label.isdecimal() else label
    shortened = rows.get(number, Row())
    return rows.get(label.lower()) or (shortened if shortened.text(key) == number else Row())


def _split_records(text: str, delimiter: str, path: Path) -> list[Record]:
    reader = csv.reader(split_lines(text), delimiter=delimiter, skipinitialspace=True)
    records, start = [], 0
    try:
        for cells in reader:
            visible = [INVISIBLE.sub("", cell).strip() for cell in cells]
            records.append(Record(visible, start, reader.line_num))
            start = reader.line_num
    except csv.Error as error:
        raise DataError(f"{path}, line {reader.line_num}: {error}") from error
    return [record for record in records if any(record.cells)]


def _check_quotes(table: Table) -> None:
    """A quotation mark that is never closed takes the following rows into its cell."""
    delimiters_in_row = len(table.header.cells) - 1
    for before, record in pairwise([table.header, *table.records]):
        swallowed = [line for cell in record.cells for line in cell.splitlines()[1:]]
        if any(line.count(table.delimiter) >= delimiters_in_row for line in swallowed):
            raise DataError(f"{table.path}, after line {before.stop}: a quotation mark is not closed")


def _unless_missing(cell: str) -> str | None:
    return None if cell.lower() in MISSING else cell


def _cell(value: Any) -> str:
    value = value.item() if hasattr(value, "item") else value
    if value is None or value == "" or (isinstance(value, float) and not math.isfinite(value)):
        return "n/a"
    if isinstance(value, bool):
        return str(int(value))
    if isinstance(value, str):
        text = " ".join(value.split())
        return f"'{text}" if text.startswith(FORMULA_STARTS) and not NUMBER.fullmatch(text) else text
    return f"{value:.7g}" if isinstance(value, float) else str(value)
