import pytest

from bidsapp.datasets.files import read_json
from bidsapp.datasets.index import Participant
from bidsapp.datasets.tables import Cells, Row, find_row, read_keyed_rows, write_table
from bidsapp.errors import DataError
from bidsapp.fate.covariates import cohort_values

CLEAN = "participant_id\tbv_score\tsite\nsub-01\t6.5\ta\nsub-02\tn/a\tb\n"


def scores(tmp_path, content):
    path = tmp_path / "participants.tsv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    rows = read_keyed_rows(path, "participant_id", "sub-")
    return [
        (row.number("bv_score", 1, 8), row.text("site"))
        for row in (find_row(rows, "participant_id", label) for label in ("01", "02"))
    ]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "Cohort of 2024\n\n" + CLEAN.replace("\n", "\n\t\t\n"),
        CLEAN.replace("participant_id\tbv_score", " Participant ID\tBV_Score ").replace("sub-", "SUB-"),
        CLEAN.replace("\t", " , "),
        CLEAN.replace("\t", ";").replace("6.5", "6,5"),
        CLEAN.replace("\t", ",").replace("6.5", '"6,5"'),
        CLEAN.replace("6.5", "６．５"),
        CLEAN.replace("sub-01", "\u200bsub-01\0"),
        CLEAN.replace("n/a", "NA"),
        CLEAN.replace("n/a", ""),
        CLEAN.replace("sub-", ""),
        CLEAN.replace("sub-0", ""),
    ],
)
def test_tables_as_people_save_them_read_alike(tmp_path, content):
    assert scores(tmp_path, content) == [(6.5, "a"), (None, "b")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("6.5", "9"), "line 2: bv_score is 9, outside 1 to 8"),
        (CLEAN.replace("6.5", "high"), "line 2: bv_score is 'high'"),
        (CLEAN + "01\t3\tc\n", "line 4: sub-01 is a duplicate of .*line 2"),
        (CLEAN.replace("\t", ",").replace("6.5", "6,5"), "line 2: 4 cells under a header of 3"),
        (CLEAN.replace("site", "BV score"), "bv_score appears twice"),
        (CLEAN.replace("participant_id", "name"), "no header line"),
        (CLEAN.replace("6.5", "1,440"), "line 2: bv_score is 1,440, which is ambiguous"),
        (CLEAN.replace("\ta\n", '\t"a\n'), "after line 1: a quotation mark is not closed"),
        (b"PK\x03\x04\x14\x00\x81\xff", "no header line"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_place(tmp_path, content, message):
    with pytest.raises(DataError, match=rf"participants\.tsv.*{message}"):
        scores(tmp_path, content)


def test_written_text_cannot_become_a_formula_or_a_new_cell(tmp_path):
    write_table(tmp_path / "a.tsv", [{"note": "=1+1", "two": "a\tb\nc", "number": -1.5, "none": float("nan")}])
    assert (tmp_path / "a.tsv").read_text() == "note\ttwo\tnumber\tnone\n'=1+1\ta b c\t-1.5\tn/a\n"


def test_a_label_with_its_prefix_keeps_its_zeros(tmp_path):
    assert scores(tmp_path, CLEAN.replace("sub-01", "sub-1"))[0] == (None, None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("site", ["é", "Zürich", "São Paulo", "Ærø", "l’hôpital", "ÉÉ", "5 €", "œ"])
def test_accents_in_a_short_table_survive_each_of_excels_encodings(tmp_path, site, encoding):
    content = f"participant_id\tsite\r\nsub-01\t{site}\r\n".encode(encoding)
    assert scores(tmp_path, content)[0] == (None, site)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
def test_json_is_read_in_the_same_encodings(tmp_path, encoding):
    (tmp_path / "a.json").write_text('{"Units": "µm²/ms"}', encoding)
    assert read_json(tmp_path / "a.json") == {"Units": "µm²/ms"}


@pytest.mark.parametrize("name", ["participants.csv", "Participants.xlsx", "participants.tsv.txt"])
def test_a_table_saved_under_another_name_is_named(tmp_path, name):
    (tmp_path / name).write_text(CLEAN)
    with pytest.raises(DataError, match=f"{name}: .* save it as participants.tsv"):
        read_keyed_rows(tmp_path / "participants.tsv", "participant_id", "sub-")
    assert scores(tmp_path, CLEAN)[0] == (6.5, "a")


def test_a_capped_age_is_a_number_wherever_it_is_read():
    rows = [Row({"age": age, "grade": "89+"}) for age in ["89+", *map(str, range(50, 70))]]
    assert Participant("01", [], rows[0]).age_years(None) == 89
    _, values = cohort_values([Cells((row,)) for row in rows], ["age"])
    assert values[0] == {"age": 89}
    assert rows[0].text("grade") == "89+"


def test_a_visits_cells_come_from_its_session_first_and_name_their_line():
    cells = Cells(
        (Row({"age": "x", "arm": None}, "sessions, line 2"), Row({"age": "3", "arm": "A"}, "people, line 5"))
    )
    assert dict(cells) == {"age": "x", "arm": "A"}
    assert cells.place(" Arm") == "people, line 5"
    with pytest.raises(DataError, match="sessions, line 2: age is 'x'"):
        cells.number("age")


@pytest.mark.parametrize(
    "spellings", [("Yes", "TRUE", "1", "1.0", "01"), ("2,5", "2.50"), ("Left  MCA", "left mca")]
)
def test_a_category_has_one_spelling(spellings):
    assert len({Cells((Row({"a": text}),)).category("a") for text in spellings}) == 1
