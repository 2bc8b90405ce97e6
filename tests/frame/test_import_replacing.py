"""An import loses none of the user's work."""

import gzip

import nibabel as nib
import numpy as np
import pytest

from bidsapp.cli.importer import main
from bidsapp.datasets.files import write_json
from bidsapp.datasets.index import Dataset
from bidsapp.datasets.outlines import find_lesion
from tests.support import bids_errors, contents

OUTLINE = "derivatives/outlines/sub-01/dwi/sub-01_label-lesion_mask.nii.gz"


@pytest.fixture
def scan(tmp_path):
    def scan(seed, voxel_mm=1):
        data = np.random.default_rng(seed).random((8, 8, 4), np.float32)
        path = tmp_path / f"{seed}.nii"
        nib.save(nib.Nifti1Image(data, np.diag([voxel_mm, voxel_mm, 1, 1])), path)
        return path

    return scan


@pytest.fixture
def bids(tmp_path):
    return tmp_path / "bids"


def imported(bids, *arguments):
    return main([str(bids), "--participant", "01", *map(str, arguments)])


def outline(bids, session=None):
    return find_lesion(Dataset(bids).participant("01"), session)


def test_a_refused_cell_leaves_the_whole_dataset_as_it_was(bids, scan, capsys):
    assert imported(bids, "--session", 1, "--t1w", scan(1), "--bv-score", 6) == 0
    before = contents(bids)
    again = ["--session", 1, "--t2w", scan(2), "--species", "human", "--bv-score"]
    assert imported(bids, *again, 7) == 64
    assert "bv_score of ses-1 is 6, not 7" in capsys.readouterr().err
    assert contents(bids) == before
    assert imported(bids, *again, 6) == 0
    assert imported(bids, *again, 7, "--overwrite") == 0
    assert (bids / "sub-01/sub-01_sessions.tsv").read_text() == "session_id\tbv_score\nses-1\t7\n"


def test_a_new_row_reads_like_the_others(bids, scan):
    bids.mkdir()
    table = "Mice\r\nparticipant_id\tgenotype\tage\r\nsub-00\t+/+\tNA\r\n"
    (bids / "participants.tsv").write_bytes(table.encode())
    assert imported(bids, "--t1w", scan(1), "--column", "genotype==SUM(A1)") == 64
    assert imported(bids, "--t1w", scan(1), "--column", "genotype=+/+", "--age", "89+") == 0
    assert (bids / "participants.tsv").read_bytes().decode() == table + "sub-01\t+/+\t89+\r\n"


def test_a_private_table_stays_private(bids, scan):
    assert imported(bids, "--t1w", scan(1)) == 0
    (bids / "participants.tsv").chmod(0o600)
    assert imported(bids, "--t1w", scan(1), "--age", 4) == 0
    assert (bids / "participants.tsv").stat().st_mode & 0o777 == 0o600


def test_an_age_is_written_in_the_tables_unit(bids, scan):
    write_json(bids / "participants.json", {"age": {"Units": "months"}})
    assert imported(bids, "--t1w", scan(1), "--age", 2.5) == 0
    assert Dataset(bids).participant("01").age_years(None) == 2.5


def test_no_second_table_is_started_beside_a_csv(bids, scan, capsys):
    bids.mkdir()
    (bids / "participants.csv").write_text("participant_id,age\nsub-01,4\n")
    assert imported(bids, "--t1w", scan(1)) == 65
    assert "participants.csv" in capsys.readouterr().err


def test_only_the_replaced_scans_own_files_are_moved(bids, scan):
    assert imported(bids, "--t1w", scan(1)) == 0
    anat = bids / "sub-01/anat"
    old = (anat / "sub-01_T1w.nii.gz").read_bytes()
    others = [anat / f"sub-01_T1w.{ending}" for ending in ("orig.nii.gz", "nii.gz.bak", "notes.txt")]
    for path in others:
        path.write_text("mine")
    assert imported(bids, "--t1w", scan(1)) == 0
    assert imported(bids, "--t1w", scan(2), "--overwrite") == 0
    assert imported(bids, "--t1w", scan(3), "--overwrite") == 0
    assert [path.read_text() for path in others] == ["mine"] * 3
    assert (bids / "sourcedata/replaced/1/sub-01/anat/sub-01_T1w.nii.gz").read_bytes() == old


@pytest.mark.parametrize("name", [OUTLINE, "derivatives/mine/sub-01/sub-01_desc-lesion_mask.nii.gz"])
def test_an_outline_is_set_aside_with_its_scan(bids, scan, name, capsys):
    assert imported(bids, "--adc", scan(1), "--lesion", scan(2)) == 0
    drawn = (bids / OUTLINE).read_bytes()
    (bids / name).parent.mkdir(parents=True, exist_ok=True)
    (bids / OUTLINE).rename(bids / name)
    assert imported(bids, "--adc", scan(3), "--overwrite") == 0
    assert outline(bids) is None
    assert (bids / "sourcedata/replaced/1" / name).read_bytes() == drawn
    assert f"Moved {bids / name} to" in capsys.readouterr().out


def test_a_dataset_stays_valid_when_it_gains_a_column_and_a_replaced_scan(bids, scan):
    assert main([str(bids), "--participant", "00", "--t1w", str(scan(1))]) == 0
    assert imported(bids, "--t1w", scan(2), "--age", 4) == 0
    assert imported(bids, "--t1w", scan(3), "--overwrite") == 0
    assert not bids_errors(bids)


def test_an_outline_stays_while_its_scan_does(bids, scan, tmp_path):
    assert imported(bids, "--adc", scan(1), "--flair", scan(4, voxel_mm=2), "--lesion", scan(2)) == 0
    (tmp_path / "again.nii.gz").write_bytes(gzip.compress(scan(1).read_bytes()))
    for arguments in (
        ["--flair", scan(5, voxel_mm=2)],
        ["--adc", tmp_path / "again.nii.gz"],
        ["--adc", scan(3), "--lesion", scan(2)],
    ):
        assert imported(bids, *arguments, "--overwrite") == 0
        assert outline(bids).path == bids / OUTLINE


def test_a_final_outline_on_the_acute_grid_goes_with_the_acute_scan(bids, scan):
    assert imported(bids, "--session", "acute", "--adc", scan(1)) == 0
    assert imported(bids, "--session", "final", "--lesion", scan(2)) == 0
    assert imported(bids, "--session", "acute", "--adc", scan(3), "--overwrite") == 0
    assert outline(bids, "final") is None
