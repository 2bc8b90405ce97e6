"""A rerun replaces only what its user means it to, and stores nothing about this machine."""

import json
import shutil
from pathlib import Path

import nibabel as nib
import pytest

import bidsapp
from bidsapp.cli.analysis import main
from bidsapp.datasets.files import write_bytes, write_json
from bidsapp.errors import UsageError
from bidsapp.runner.paths import without_folders
from tests.compatibility.released import RELEASED, copy_released
from tests.support import contents

BRAIN = "sub-01/ses-30min/dwi/sub-01_ses-30min_desc-brain_mask.nii.gz"


@pytest.fixture
def bids(tmp_path):
    return shutil.copytree(RELEASED / "rodent/bids", tmp_path / "my study/bids")


def run(bids, out, **options):
    return bidsapp.run(bids, out, "participant", nprocs=1, **options)


def assert_stops(bids, out, reason, **options):
    before = contents(out)
    for is_dry in (True, False):
        with pytest.raises(UsageError, match=reason):
            run(bids, out, dry_run=is_dry, **options)
    assert contents(out) == before


def rescan(folder):
    """Other files under the same names."""
    for path in folder.rglob("*.nii.gz"):
        image = nib.load(path)
        nib.Nifti1Image(image.get_fdata() + 1, image.affine).to_filename(path)


def copy_renamed(folder, old, new):
    for path in list((folder / old).rglob("*.*")):
        write_bytes(folder / str(path.relative_to(folder)).replace(old, new), path.read_bytes())


@pytest.mark.parametrize("place", ["masks", "my study/bids/derivatives/masks"])
def test_forgetting_derivatives_stops_the_run(bids, tmp_path, place):
    masks, out = tmp_path / place, tmp_path / "out"
    write_bytes(masks / BRAIN, (RELEASED / "rodent/out" / BRAIN).read_bytes())
    run(bids, out, derivatives=masks)
    assert_stops(bids, out, "desc-brain_mask.nii.gz from --derivatives")
    assert run(bids, out, dry_run=True, overwrite=True).unfinished
    assert not run(bids, out, derivatives=shutil.copytree(masks, tmp_path / "moved"), dry_run=True).failures
    (masks / BRAIN).unlink()
    assert run(bids, out, derivatives=masks).readings[0].metrics["mask_source"] == "automatic"


def test_another_dataset_stops_the_run_but_a_moved_one_does_not(bids, tmp_path):
    out = tmp_path / "out"
    run(bids, out)
    other = shutil.copytree(bids, tmp_path / "other/bids")
    assert not run(other, out, dry_run=True).unfinished
    rescan(other)
    assert_stops(other, out, "another dataset")
    # At the same path, as in a container, only its name tells it from one participant who was scanned again.
    rescan(bids)
    assert run(bids, out, dry_run=True).unfinished
    write_json(bids / "dataset_description.json", {"Name": "Another", "BIDSVersion": "1.10.0"})
    assert_stops(bids, out, "another dataset")
    assert not run(other, out, overwrite=True).failures


def test_another_acute_session_does_not_remove_the_first_ones_results(tmp_path):
    bids, out = copy_released("stroke", tmp_path)
    copy_renamed(bids / "sub-01", "ses-acute", "ses-late")
    assert_stops(bids, out, "results of sub-01_ses-acute", acute_session="late")
    assert run(bids, out, acute_session="late", overwrite=True, dry_run=True).unfinished


def test_a_session_label_does_not_remove_an_animals_other_times(bids, tmp_path):
    out = tmp_path / "out"
    copy_renamed(bids / "sub-01", "ses-30min", "ses-60min")
    run(bids, out)
    assert_stops(bids, out, "results of sub-01_ses-60min", session_label="30min")
    shutil.rmtree(bids / "sub-01/ses-60min")
    run(bids, out)
    assert not list(out.glob("sub-01/ses-60min/**/*.*"))


def test_what_the_user_adds_to_the_description_stays(bids, tmp_path):
    description, ignored = tmp_path / "out/dataset_description.json", tmp_path / "out/.bidsignore"
    run(bids, tmp_path / "out")
    write_json(description, json.loads(description.read_text()) | {"Name": "Mine", "License": "CC0"})
    ignored.write_text(ignored.read_text() + "notes.txt\n")
    before = contents(tmp_path / "out")
    run(bids, tmp_path / "out")
    assert contents(tmp_path / "out") == before


@pytest.mark.parametrize("damaged", ["dwi/*.nii.gz", "perf/*.json"])
def test_stored_reasons_name_the_file_but_no_folder_of_this_machine(bids, tmp_path, damaged):
    path = min(bids.glob(f"sub-01/*/{damaged}"))
    path.write_text("{")
    assert path.name in run(bids, tmp_path / "out").failures["sub-01"]
    stored = contents(tmp_path / "out")
    del stored[Path("dataset_description.json")]  # BIDS asks for the sources' place
    assert not [name for name, content in stored.items() if b"my study" in content or b"pytest" in content]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/a b/bids/sub-1/x.nii: 3 mL/100g/min, n/a", "sub-1/x.nii: 3 mL/100g/min, n/a"),
        ("/a b/bids: no scan, see '/opt/fsl/bin/fast'", "bids: no scan, see 'fast'"),
        ("hypoperfusion_ml / core_ml", "hypoperfusion_ml / core_ml"),
    ],
)
def test_only_paths_lose_their_folders(text, expected):
    assert without_folders(text, [Path("/a b/bids")]) == expected


def test_unused_files_are_listed_by_a_dry_run_and_in_the_report(bids, tmp_path, capsys):
    run(bids, tmp_path / "out")
    stray = bids / "sub-01/ses-30min/anat/sub-01_ses-30min_space-MNI_T2w.nii.gz"
    write_bytes(stray, next(bids.rglob("*_dwi.nii.gz")).read_bytes())
    assert main([str(bids), str(tmp_path / "out"), "participant", "--dry-run"]) == 0
    assert f"not used: {stray} (space-MNI" in capsys.readouterr().out
    (report,) = run(bids, tmp_path / "out").reports
    assert stray.name in report.read_text().partition("Found and not used")[2]


def test_unscored_anatomical_scans_do_not_make_a_stroke_study_ambiguous(tmp_path):
    bids = shutil.copytree(RELEASED / "stroke/bids", tmp_path / "bids")
    write_bytes(
        bids / "sub-02/anat/sub-02_T1w.nii.gz", next(RELEASED.glob("swelling/bids/*/*/*T1w*")).read_bytes()
    )
    summary = run(bids, tmp_path / "out", dry_run=True)
    assert (summary.workflow, list(summary.failures)) == ("stroke", ["sub-02"])
    (bids / "participants.tsv").write_text("participant_id\tbv_score\nsub-02\t7\n")
    with pytest.raises(UsageError, match="--workflow"):
        run(bids, tmp_path / "out", dry_run=True)
