"""A mask that is edited in the output folder is kept and used, whatever happens to the runs around it."""

import shutil

import nibabel as nib
import numpy as np
import pytest

import bidsapp
from bidsapp.runner import store
from tests.compatibility.released import copy_released
from tests.editing import erase_half, save_again, volume
from tests.support import bids_errors, contents

STEM = "sub-01/ses-30min/dwi/sub-01_ses-30min"


class Rat:
    def __init__(self, folder):
        self.bids, self.out = folder / "bids", folder / "out"
        self.brain = self.out / f"{STEM}_desc-brain_mask.nii.gz"
        self.scan = self.bids / f"{STEM}_dwi.nii.gz"

    def run(self, level="participant", **options):
        return bidsapp.run(self.bids, self.out, level, nprocs=1, **options)

    def row(self, **options):
        (reading,) = self.run(**options).readings
        return reading.metrics


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("measured")
    _, out = copy_released("rodent", folder)
    shutil.rmtree(out)
    return folder, Rat(folder).row()


@pytest.fixture
def automatic(measured):
    return measured[1]


@pytest.fixture
def rat(measured, tmp_path):
    return Rat(shutil.copytree(measured[0], tmp_path / "copy"))


def trim(path):
    """Take the first slice out of a rat's brain mask. Returns the file's new bytes."""
    image = nib.load(path)
    data = np.asarray(image.dataobj).copy()
    data[:, 0] = 0
    nib.Nifti1Image(data, image.affine).to_filename(path)
    return path.read_bytes()


def test_an_edit_is_used_by_every_later_run_until_it_is_deleted(rat, automatic):
    edited = trim(rat.brain)
    assert rat.run(dry_run=True).inputs["sub-01_ses-30min"]["brain_mask"] == rat.brain
    with pytest.raises(bidsapp.errors.MissingInputError, match="edited"):
        rat.run("group")
    for options in ({}, {"tissue_t1": 1.6}):
        row = rat.row(**options)
        assert (row["mask_source"], row["qc"]) == ("brain", "pass")
        assert row["brain_mm3"] == pytest.approx(volume(rat.brain))
        assert row["brain_mm3"] < automatic["brain_mm3"]
        assert rat.brain.read_bytes() == edited
    assert not rat.run(dry_run=True, tissue_t1=1.6).unfinished
    assert not rat.run("group", dry_run=True).left_out
    assert not bids_errors(rat.out)
    rat.brain.unlink()
    assert rat.row() == automatic


def test_an_edit_saved_uncompressed_counts_too(rat):
    plain = rat.brain.with_suffix("")
    nib.load(rat.brain).to_filename(plain)
    assert not rat.run(dry_run=True).unfinished
    trim(plain)
    assert rat.row()["brain_mm3"] == pytest.approx(volume(plain))
    assert not rat.run(dry_run=True).unfinished


def test_a_mask_that_was_only_saved_again_is_no_edit(rat, automatic):
    save_again(rat.brain)
    assert not rat.run(dry_run=True).unfinished
    assert not rat.run("group", dry_run=True).left_out
    assert rat.row(tissue_t1=1.6)["mask_source"] == "automatic"


def test_overwrite_sets_each_edit_aside(rat, automatic):
    for number in ("1", "2"):
        edited = trim(rat.brain)
        summary = rat.run(overwrite=True)
        aside = rat.out / "sourcedata/set-aside" / number / rat.brain.relative_to(rat.out)
        assert aside in summary.set_aside
        assert aside.read_bytes() == edited
        assert summary.readings[0].metrics == automatic
    assert not bids_errors(rat.out)
    assert rat.row(derivatives=rat.out / "sourcedata/set-aside/1")["mask_source"] == "brain"


def test_a_mask_that_is_no_input_is_kept_with_a_warning(rat, automatic):
    territory = rat.out / f"{STEM}_label-territory_mask.nii.gz"
    edited = erase_half(territory)
    assert territory in rat.run(dry_run=True).unused["sub-01"]
    row = rat.row()
    assert row["qc"] == "warn"
    assert f"{territory.name} was edited and is kept, but not used" in row["qc_notes"]
    assert territory.read_bytes() == edited
    stored = store.Store(rat.out, "rodent", "sub-01")
    (result,) = stored.results(stored.load("sub-01_ses-30min", "extract"))
    assert result.images["dwi/label-territory_mask"].data.sum() > np.count_nonzero(nib.load(territory).dataobj)


def test_an_edit_outlasts_a_failure_and_is_not_laid_on_another_scan(rat):
    edited, scan = trim(rat.brain), rat.scan.read_bytes()
    rat.scan.write_bytes(scan[:2000])
    assert rat.run().failures
    rat.scan.write_bytes(scan)
    image = nib.load(rat.scan)
    nib.Nifti1Image(np.roll(image.get_fdata(), 3, axis=0), image.affine).to_filename(rat.scan)
    row = rat.row()
    assert (row["mask_source"], row["qc"]) == ("automatic", "warn")
    assert "the scan has changed since" in row["qc_notes"]
    rat.scan.write_bytes(scan)
    assert rat.row()["mask_source"] == "brain"
    assert rat.brain.read_bytes() == edited


def test_an_edit_outlasts_a_run_that_stops_while_it_writes(rat, monkeypatch):
    edited = trim(rat.brain)
    with monkeypatch.context() as patch:
        patch.setattr("bidsapp.datasets.derivatives.encode_image", lambda *_: 1 / 0)
        assert rat.run().failures
    assert rat.row()["mask_source"] == "brain"
    assert rat.brain.read_bytes() == edited


def test_without_manifests_an_edit_is_still_told_from_our_masks(rat):
    trim(rat.brain)
    shutil.rmtree(rat.out / "sub-01/manifests")
    notes = rat.row()["qc_notes"]
    assert f"{rat.brain.name} was edited, and is used as your own" in notes
    assert notes.count("was edited") == 1


def test_a_damaged_mask_and_a_changed_table_are_set_aside_and_made_again(rat, automatic):
    table = next(rat.out.glob("sub-01/*/*_metrics.tsv"))
    before = contents(rat.out / "sub-01")
    rat.brain.write_bytes(rat.brain.read_bytes()[:300])
    table.write_text(table.read_text() + "my remark\n")
    assert {path.name for path in rat.run().set_aside} == {rat.brain.name, table.name}
    assert contents(rat.out / "sub-01") == before
