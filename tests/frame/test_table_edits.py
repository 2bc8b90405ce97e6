import codecs

import pytest

from bidsapp.datasets.table_edits import with_cells
from bidsapp.datasets.tables import read_keyed_rows
from bidsapp.errors import DataError, UsageError

# A title, an unnamed column, an empty row, a note of two lines, and cells that a rewrite would change.
LINES = [
    "Étude de 2024",
    "Participant ID||BV Score|genotype|note",
    "sub-01|x|6.0|+/+|-",
    "||||",
    'sub-02| y |NA|-/-|"said ""a|b""\nthen left"',
    "3|z|5",
]


def saved(lines, delimiter="\t", newline="\n", mark=b"", encoding="utf-8"):
    return mark + "".join(line.replace("|", delimiter) + newline for line in lines).encode(encoding)


@pytest.fixture
def edit(tmp_path):
    def edit(content, label, cells, overwrite=False):
        path = tmp_path / "participants.tsv"
        path.write_bytes(content)
        return with_cells(path, "participant_id", label, cells, overwrite)

    return edit


@pytest.mark.parametrize("delimiter", "\t,;")
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (b"", "cp1252"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
    ],
)
def test_only_the_cells_that_are_set_change(edit, delimiter, newline, mark, encoding):
    form = (delimiter, newline, mark, encoding)
    before = saved(LINES, *form)
    assert edit(before, "sub-01", {"bv_score": "6"}) == before

    new_row = [*LINES, "sub-04|n/a|n/a|+/-|é"]
    assert edit(before, "sub-04", {"genotype": "+/-", "note": "é"}) == saved(new_row, *form)

    filled = [line.replace("NA", "7") for line in LINES]
    assert edit(before, "sub-02", {"bv_score": "7"}) == saved(filled, *form)

    endings = ["", "|age", "|n/a", "", "|n/a", "|n/a|n/a|4"]
    new_column = [line + ending for line, ending in zip(LINES, endings, strict=True)]
    assert edit(before, "sub-03", {"age": "4"}) == saved(new_column, *form)


def test_a_value_changes_only_with_overwrite(edit):
    with pytest.raises(UsageError, match=r"line 3: bv_score of sub-01 is 6\.0, not 7; --overwrite"):
        edit(saved(LINES), "sub-01", {"bv_score": "7"})
    changed = edit(saved(LINES), "sub-01", {"bv_score": "7"}, overwrite=True)
    assert changed == saved(LINES).replace(b"6.0", b"7")


def test_a_last_line_without_an_ending_is_not_run_into(edit):
    assert edit(b"participant_id\r\nsub-01", "sub-02", {}) == b"participant_id\r\nsub-01\r\nsub-02\r\n"


def test_a_value_with_the_delimiter_stays_one_cell(edit, tmp_path):
    path = tmp_path / "edited.tsv"
    path.write_bytes(edit(saved(LINES, ","), "sub-05", {"note": '"left", then right'}))
    assert read_keyed_rows(path, "participant_id", "sub-")["05"].text("note") == '"left", then right'


def test_a_letter_that_the_tables_encoding_lacks_is_named(edit):
    with pytest.raises(DataError, match="windows-1252, has no 'Ł'"):
        edit(saved(LINES, encoding="cp1252"), "sub-05", {"note": "Łódź"})
