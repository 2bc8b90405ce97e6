import json

import nibabel as nib
import numpy as np
import pytest

import bidsapp
from bidsapp.cli.importer import main
from bidsapp.datasets.index import Dataset as BidsDataset
from bidsapp.datasets.nifti import read_image
from bidsapp.imaging.image import apply_affine
from tests import dicom
from tests.support import bids_errors, read_table

PIXELS = np.random.default_rng(0).integers(1, 999, (6, 20, 16)).astype(np.uint16)


def write_series(folder, number=1, slices=range(6)):
    return dicom.write_series(folder, PIXELS, number, is_lost=lambda z, t: z not in slices)


def nifti(path, volumes=1):
    data = np.random.default_rng(volumes).random((8, 8, 4, volumes), np.float32)
    nib.save(nib.Nifti1Image(data if volumes > 1 else data[..., 0], np.eye(4)), path)
    return path


def imported(root, *arguments):
    return main([str(root), "--participant", "A1", *map(str, arguments)])


def test_two_dicom_series_become_a_valid_dataset_in_the_right_place(tmp_path, capsys):
    t1w, t2w = write_series(tmp_path / "one"), write_series(tmp_path / "two series", 2)
    assert imported(tmp_path / "bids", "--t1w", t1w, "--t2w", t2w, "--age", 4) == 0
    assert "Next: brainrisk" in capsys.readouterr().out
    image = read_image(tmp_path / "bids/sub-A1/anat/sub-A1_T2w.nii.gz")
    index = apply_affine(np.linalg.inv(image.affine), np.array([10 - 2 * 3, 20 - 2 * 7, 10])).round().astype(int)
    assert image.data[tuple(index)] == PIXELS[2, 7, 3]
    assert "Made" not in (tmp_path / "bids/sub-A1/anat/sub-A1_T2w.json").read_text()
    assert read_table(tmp_path / "bids/participants.tsv").to_dict("records") == [
        {"participant_id": "sub-A1", "age": 4}
    ]
    assert not bids_errors(tmp_path / "bids")
    planned = bidsapp.run(tmp_path / "bids", tmp_path / "bids/derivatives/brainrisk", "participant", dry_run=True)
    assert (planned.workflow, list(planned.inputs["sub-A1"])) == ("swelling", ["T2w", "T1w"])


@pytest.mark.parametrize(
    ("make", "code", "cause"),
    [
        (lambda folder: write_series(write_series(folder), 2), 65, "gives 2 images"),
        (lambda folder: write_series(folder, slices=[0, 1, 2, 4, 5]), 65, "slices are missing"),
        (lambda folder: folder.mkdir(), 65, "neither NIfTI nor"),
        (lambda folder: None, 66, "no such file"),
    ],
)
def test_a_bad_series_leaves_nothing_behind(tmp_path, capsys, make, code, cause):
    make(tmp_path / "source")
    assert imported(tmp_path / "bids", "--t1w", nifti(tmp_path / "a.nii"), "--t2w", tmp_path / "source") == code
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "bids").exists()


def test_another_scan_never_replaces_one_unasked(tmp_path):
    first, second = nifti(tmp_path / "a.nii"), write_series(tmp_path / "b")
    target = tmp_path / "bids/sub-A1/anat/sub-A1_T1w.nii.gz"
    assert [imported(tmp_path / "bids", "--t1w", source) for source in (first, first, second)] == [0, 0, 64]
    assert nib.load(target).shape == (8, 8, 4)
    assert imported(tmp_path / "bids", "--t1w", second, "--session", "2") == 64
    assert imported(tmp_path / "bids", "--t1w", second, "--overwrite") == 0
    assert nib.load(target).shape == (16, 20, 6)


def test_a_label_cannot_lead_outside_the_dataset(tmp_path):
    assert main([str(tmp_path / "bids"), "--participant", "../x", "--t1w", str(nifti(tmp_path / "a.nii"))]) == 64


def test_stroke_scans_and_their_outcome_are_found_after_import(tmp_path):
    dwi, bids = nifti(tmp_path / "dwi.nii.gz", 2), tmp_path / "bids"
    acute = [
        "--session",
        "acute",
        "--dwi",
        dwi,
        "--dsc",
        nifti(tmp_path / "pwi.nii", 40),
        "--repetition-time",
        1.5,
    ]
    assert imported(bids, *acute) == 66
    (tmp_path / "dwi.bval").write_text("0 1000")
    (tmp_path / "dwi.bvec").write_text("0 1\n0 0\n0 0\n")
    assert imported(bids, *acute) == 0
    late = nifti(tmp_path / "late.nii")
    assert imported(bids, "--session", "late", "--flair", late, "--lesion", late) == 0
    inputs = bidsapp.run(bids, tmp_path / "out", "participant", dry_run=True).inputs
    assert {stem: list(roles) for stem, roles in inputs.items()} == {
        "sub-A1_ses-acute": ["dwi", "dsc"],
        "sub-A1_ses-late": ["final_outline", "follow_up_scan"],
    }
    assert not bids_errors(bids)


def test_asl_gets_its_context_and_sidecar(tmp_path):
    scans = ["--adc", nifti(tmp_path / "adc.nii"), "--asl", nifti(tmp_path / "asl.nii", 4), "--asl-type", "CASL"]
    facts = ["--session", "30", "--minutes-after-onset", 30, "--species", "rat", "--asl-order", "label-first"]
    assert imported(tmp_path / "bids", *scans, *facts) == 0
    perf = tmp_path / "bids/sub-A1/ses-30/perf"
    assert read_table(perf / "sub-A1_ses-30_aslcontext.tsv")["volume_type"].tolist() == ["label", "control"] * 2
    assert json.loads((perf / "sub-A1_ses-30_asl.json").read_text()) == {"ArterialSpinLabelingType": "CASL"}
    planned = bidsapp.run(tmp_path / "bids", tmp_path / "out", "participant", dry_run=True)
    assert (planned.workflow, planned.missing) == ("rodent", {})


def test_covariates_and_times_reach_the_visits_cells(tmp_path, capsys):
    scan = ["--t2w", nifti(tmp_path / "a.nii"), "--session", "1"]
    assert imported(tmp_path / "bids", *scan, "--acq-time", "2020-01-31 14:05", "--column", "Onset Hours=2.5") == 0
    assert imported(tmp_path / "bids", *scan, "--column", "onset_hours=3", "treated=yes", "--overwrite") == 0
    cells = BidsDataset(tmp_path / "bids").participant("A1").cells("1")
    assert [cells[name] for name in ("acq_time", "onset_hours", "treated")] == ["2020-01-31T14:05:00", "3", "yes"]
    assert [imported(tmp_path / "bids", *scan, flag, "soon") for flag in ("--acq-time", "--column")] == [64, 64]
    assert "NAME=VALUE" in capsys.readouterr().err
