"""Setting cells in a table that is the user's, without changing any of its other bytes."""

import re
from collections.abc import Mapping
from pathlib import Path

from bidsapp.datasets.files import decode, read_bytes
from bidsapp.datasets.tables import (
    Cells,
    Record,
    Row,
    Table,
    find_row,
    parse_table,
    rows_by_label,
    split_lines,
    table_exists,
)
from bidsapp.errors import DataError, UsageError


def with_cells(path: Path, key: str, label: str, cells: Mapping[str, str], overwrite: bool = False) -> bytes:
    """Return a table's content with some cells set in the row of `label`, such as `sub-01`.

    `cells` are by `column_name`. The table, the row and the columns are added where they are missing.
    A new column adds `n/a` to the end of the other rows, since BIDS wants all rows to be equally long.
    A cell that holds another value is an error, unless `overwrite` is set.
    """
    content = read_bytes(path) if table_exists(path) else f"{key}\n".encode()
    text, encoding = decode(content)
    body = text.encode(encoding, errors="replace")
    if not content.endswith(body):
        raise DataError(f"{path}: holds bytes that are not text; save it again as UTF-8")
    byte_order_mark = content.removesuffix(body)

    text = _add_columns(text, parse_table(text, key, path), list(cells))
    if _find(parse_table(text, key, path), key, label) is None:
        text = _add_row(text, parse_table(text, key, path), key, label)
    text = _set_cells(text, parse_table(text, key, path), key, label, cells, overwrite)
    try:
        return byte_order_mark + text.encode(encoding)
    except UnicodeEncodeError as error:
        letter = text[error.start]
        raise DataError(f"{path}: its encoding, {encoding}, has no {letter!r}; save it as UTF-8") from error


def _find(table: Table, key: str, label: str) -> tuple[Record, Row] | None:
    prefix, name = label.split("-")
    rows = table.rows()
    row = find_row(rows_by_label(rows, key, f"{prefix}-"), key, name)
    return (table.records[rows.index(row)], row) if row.cells else None


def _add_columns(text: str, table: Table, columns: list[str]) -> str:
    added = [column for column in columns if column not in table.columns]
    if not added:
        return text
    lines = split_lines(text)
    # From the end, so that the line numbers of the records above stay right.
    for record in reversed(table.records):
        _edit_record(lines, record, table.delimiter, {}, len(table.columns) + len(added))
    names = dict(enumerate(added, start=len(table.columns)))
    _edit_record(lines, table.header, table.delimiter, names, len(table.columns) + len(added))
    return "".join(lines)


def _add_row(text: str, table: Table, key: str, label: str) -> str:
    own_ending = re.search(r"\r\n|\r|\n", text)
    newline = own_ending[0] if own_ending else "\n"
    if not text.endswith(("\r", "\n")):
        text += newline
    cells = [label if column == key else "n/a" for column in table.columns]
    return text + table.delimiter.join(cells) + newline


def _set_cells(text: str, table: Table, key: str, label: str, cells: Mapping[str, str], overwrite: bool) -> str:
    found = _find(table, key, label)
    if found is None:
        raise DataError(f"{table.path}: a quotation mark in its last row is not closed")
    record, row = found
    changed = {column: value for column, value in cells.items() if not _holds(row, column, value)}
    if not changed:
        return text
    for column, value in changed.items():
        if row.text(column) is not None and not overwrite:
            raise UsageError(
                f"{row.place}: {column} of {label} is {row.cells[column]}, not {value}; --overwrite changes it"
            )
    lines = split_lines(text)
    by_position = {table.columns.index(column): value for column, value in changed.items()}
    _edit_record(lines, record, table.delimiter, by_position, len(table.columns))
    return "".join(lines)


def _holds(row: Row, column: str, value: str) -> bool:
    """Tell whether a cell has this value in any spelling, as `7,0` has 7."""
    return Cells((row,)).category(column) == Cells((Row({column: value}),)).category(column)


def _edit_record(lines: list[str], record: Record, delimiter: str, cells: Mapping[int, str], width: int) -> None:
    """Fill a record up to `width` cells and set some by their position, in place."""
    text = "".join(lines[record.start : record.stop])
    body = text.rstrip("\r\n")
    written = _cells_as_written(body, delimiter)
    written += ["n/a"] * (width - len(written))
    for position, value in cells.items():
        written[position] = _quoted(value, delimiter)
    lines[record.start : record.stop] = [delimiter.join(written) + text.removeprefix(body)]


def _cells_as_written(body: str, delimiter: str) -> list[str]:
    """Split a record where `csv` does, but keep each cell's quotation marks and spaces."""
    quoted_part = r' *"(?:[^"]|"")*"'
    return re.findall(f"((?:{quoted_part})?[^{delimiter}]*){delimiter}", body + delimiter)


def _quoted(value: str, delimiter: str) -> str:
    if delimiter in value or '"' in value:
        return '"' + value.replace('"', '""') + '"'
    return value
