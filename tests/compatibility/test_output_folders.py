"""A plain rerun carries an output folder of 0.1.0 forward, with its models and the masks edited in it."""

import json
import shutil

import nibabel as nib
import numpy as np
import pytest

import bidsapp
from bidsapp.errors import MissingInputError, UsageError
from bidsapp.runner.edits import find_edits
from bidsapp.runner.group_files import STUDY, replacing
from bidsapp.runner.store import Store
from bidsapp.workflows import load_workflow
from tests.compatibility.released import RELEASED_METHODS, copy_released, expected_row
from tests.editing import erase_half, save_again, volume
from tests.support import contents

# For each workflow: a mask to edit, its name in mask_source, and its column with the mm³ in that column's unit.
EDITED = {
    "swelling": ("label-ventricles_mask", "ventricles", "ventricle_ml", 1000),
    "stroke": ("label-hypoperfusion_mask", "hypoperfusion", "hypoperfusion_ml", 1000),
}
PREDICTIONS = {"swelling": "p_severe", "stroke": "predicted_infarct_ml", "rodent": "predicted_infarct_mm3"}


def rerun(bids, out, **options):
    summary = bidsapp.run(bids, out, "participant", nprocs=1, **options)
    assert not summary.failures
    (reading,) = summary.readings
    return reading.metrics


@pytest.mark.parametrize("name", PREDICTIONS)
def test_old_results_are_redone_and_an_old_model_predicts_from_them(name, tmp_path):
    bids, out = copy_released(name, tmp_path)
    saved = contents(out / "group")
    save_again(next(out.rglob("*desc-brain_mask.nii.gz")))
    with pytest.raises(MissingInputError, match="another release"):
        bidsapp.run(bids, out, "group")
    row = rerun(bids, out, model=out / "group" / name / "logistic")
    assert row["mask_source"] == "automatic"
    # A new method may move the features, but not so far that the old model stops making sense.
    has_changed = load_workflow(name).method_version > RELEASED_METHODS[name]
    expected = expected_row(name, "logistic")[PREDICTIONS[name]]
    # The simulated child is blurred, and the first release read its fluid low for that.
    tolerance = 0.4 if name == "swelling" else 0.3 if has_changed else 0.1
    assert row[PREDICTIONS[name]] == pytest.approx(expected, rel=tolerance)
    assert ("trained with method" in row["qc_notes"]) == has_changed
    assert all(json.loads(path.read_text())["format_version"] == 2 for path in out.glob("sub-01/manifests/*.json"))
    assert contents(out / "group") == saved


@pytest.mark.parametrize("name", EDITED)
def test_a_mask_that_was_edited_under_the_old_release_is_used(name, tmp_path):
    bids, out = copy_released(name, tmp_path)
    ending, source, column, mm3_per_unit = EDITED[name]
    mask = next(out.rglob(f"*{ending}.nii.gz"))
    edited = erase_half(mask)
    before = contents(out)
    assert any(
        mask in roles.values() for roles in bidsapp.run(bids, out, "participant", dry_run=True).inputs.values()
    )
    assert contents(out) == before
    row = rerun(bids, out)
    assert source in row["mask_source"]
    assert row[column] == pytest.approx(volume(mask) / mm3_per_unit, rel=0.01)
    assert mask.read_bytes() == edited
    assert not bidsapp.run(bids, out, "participant", dry_run=True).unfinished


def test_old_results_from_given_masks_are_not_replaced_by_a_run_without_them(tmp_path):
    bids, out = copy_released("stroke", tmp_path)
    shutil.move(bids / "derivatives/outlines", tmp_path / "outlines")
    with pytest.raises(UsageError, match="--derivatives"):
        bidsapp.run(bids, out, "participant")
    assert bidsapp.run(bids, out, "participant", derivatives=tmp_path / "outlines", dry_run=True).unfinished


def test_the_files_of_an_old_study_are_set_aside_and_the_users_own_stay(tmp_path):
    _, out = copy_released("stroke", tmp_path)
    folder = out / "group/stroke/logistic"
    (folder / "notes.tsv").write_text("mine")
    before = contents(folder)
    with replacing(out, folder, STUDY) as new:
        (new / "performance.tsv").write_text("new")
    assert not (folder / "sweep.tsv").exists()
    assert (folder / "notes.tsv").exists()
    kept = contents(folder) | contents(out / "sourcedata/set-aside/1/group/stroke/logistic")
    assert before.items() <= kept.items()


def test_an_edit_of_one_voxel_is_noticed_even_where_it_keeps_the_files_size(tmp_path):
    _, out = copy_released("stroke", tmp_path)
    path = next(out.rglob("*_label-core_mask.nii.gz"))
    image, store = nib.load(path), Store(out, "stroke", "sub-01")
    original = np.asarray(image.dataobj)
    for voxel in np.argwhere(original)[::40]:
        data = original.copy()
        data[tuple(voxel)] = 0
        nib.Nifti1Image(data, image.affine).to_filename(path)
        assert [edit.path for edit in find_edits(load_workflow("stroke"), store, ["sub-01_ses-acute"])] == [path]
