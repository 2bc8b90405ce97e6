"""Every mask that a workflow writes is either used after an edit, or kept with a warning."""

import shutil

import nibabel as nib
import numpy as np
import pytest

import bidsapp
from tests.compatibility.released import RELEASED, copy_released
from tests.editing import erase_half, volume


def run(bids, out, **options):
    (reading,) = bidsapp.run(bids, out, "participant", nprocs=1, **options).readings
    return reading.metrics


def test_each_of_a_strokes_masks_is_used_or_named(tmp_path):
    bids, out = copy_released("stroke", tmp_path)
    model = RELEASED / "stroke/out/group/stroke/logistic"
    run(bids, out, model=model)
    labels = ("core", "hypoperfusion", "final", "aif", "nawm", "mismatch", "infarct")
    masks = {label: next(out.glob(f"sub-01/*/*/*_label-{label}_mask.nii.gz")) for label in labels}
    edited = {label: erase_half(path) for label, path in masks.items()}
    row = run(bids, out, model=model)
    for label, column in (("core", "core"), ("hypoperfusion", "hypoperfusion"), ("final", "final_infarct")):
        assert row[f"{column}_ml"] == pytest.approx(volume(masks[label]) / 1000)
    assert len(row["mask_source"].split(", ")) == 5
    assert row["qc"] == "warn"
    assert row["qc_notes"].count("kept, but not used") == 2
    assert row["predicted_infarct_ml"] > 0
    assert not bidsapp.run(bids, out, "group", dry_run=True).left_out
    assert {label: path.read_bytes() for label, path in masks.items()} == edited


def test_a_mask_under_our_own_name_in_derivatives_is_used(tmp_path):
    bids, out = copy_released("stroke", tmp_path)
    core = next(out.rglob("*_label-core_mask.nii.gz"))
    given = tmp_path / "mine" / core.relative_to(out)
    given.parent.mkdir(parents=True)
    erase_half(shutil.copy(core, given))
    shutil.rmtree(bids / "sub-01/ses-acute/perf")
    row = run(bids, tmp_path / "new", derivatives=tmp_path / "mine")
    assert row["core_ml"] == pytest.approx(volume(given) / 1000)


def test_a_rats_edited_tissue_types_give_its_volumes(tmp_path):
    bids, out = copy_released("rodent", tmp_path)
    path = next(out.rglob("*_dseg.nii.gz"))
    image = nib.load(path)
    labels = np.asarray(image.dataobj).copy()
    labels[labels == 2] = 3
    nib.Nifti1Image(labels, image.affine).to_filename(path)
    row = run(bids, out)
    assert row["mismatch_mm3"] == 0
    assert row["core_mm3"] == pytest.approx((labels == 3).sum() * abs(np.linalg.det(image.affine)))
    assert row["mask_source"] != "automatic"
