"""From scans to numbers: simulated children with known truth, and real heads."""

from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest

import bidsapp
from benchmarks import spoiling
from bidsapp.cli.analysis import main
from bidsapp.datasets.atlas_heads import reference_head
from bidsapp.datasets.nifti import read_image, read_mask, write_image
from bidsapp.errors import DataError
from bidsapp.imaging.cerebrum import find_regions
from bidsapp.imaging.grids import crop, field_of_view
from bidsapp.imaging.image import Image, volume_ml
from bidsapp.imaging.motion import rigid
from bidsapp.imaging.sulci import measure_sulci
from bidsapp.learning.metrics import dice
from bidsapp.simulation.swelling import Protocol, grow_child, scan
from bidsapp.workflows.swelling import BIOMARKERS, BRAIN, VENTRICLES
from bidsapp.workflows.swelling.anatomy import find_anatomy
from bidsapp.workflows.swelling.biomarkers import CorrectedScan
from bidsapp.workflows.swelling.train import DEFAULT_FEATURES
from tests.support import bids_errors, read_metrics
from tests.swelling.scans import measured, scanned, truth, write_dataset


@pytest.fixture(scope="module")
def child():
    return grow_child(0.1, np.random.default_rng(7))


@pytest.fixture(scope="module")
def usual(child, tmp_path_factory):
    return measured(write_dataset(tmp_path_factory.mktemp("usual"), scanned(child)))


def test_masks_and_volumes_match_the_truth(child, usual):
    assert usual.qc == "pass"
    assert dice(usual.images[BRAIN].data, truth(child.brain).data) > 0.96
    assert dice(usual.images[VENTRICLES].data, truth(child.ventricles).data) > 0.8
    assert usual.metrics["ventricle_ml"] == pytest.approx(
        child.ventricles.data.sum() * child.ventricles.voxel_ml, rel=0.1
    )
    assert usual.metrics["bpf"] == 1 - volume_ml(usual.images[VENTRICLES]) / volume_ml(usual.images[BRAIN])


def test_swelling_moves_the_biomarkers(usual, tmp_path):
    swollen = measured(write_dataset(tmp_path, scanned(grow_child(0.95, np.random.default_rng(7))))).metrics
    assert swollen["sulcal_index"] < 0.6 * usual.metrics["sulcal_index"]
    assert swollen["ventricle_ml"] < 0.5 * usual.metrics["ventricle_ml"]


def test_swelling_on_one_side_shows_in_that_hemisphere(child, usual, tmp_path):
    t2w, swollen = child.contrasts["T2w"], grow_child(0.95, np.random.default_rng(7)).contrasts["T2w"]
    is_left = np.arange(t2w.shape[0])[:, None, None] < t2w.shape[0] / 2
    mixed = scan(t2w.with_data(np.where(is_left, swollen.data, t2w.data)), Protocol(), np.random.default_rng(1))
    found = measured(write_dataset(tmp_path, {"T2w": mixed})).metrics
    assert found["sulcal_index_left"] < 0.6 * usual.metrics["sulcal_index_left"]
    assert found["sulcal_index_right"] == pytest.approx(usual.metrics["sulcal_index_right"], rel=0.2)


def test_a_volume_is_withheld_when_its_region_is_cut_off(child, usual, tmp_path):
    t2w = scanned(child)["T2w"]
    found = measured(
        write_dataset(tmp_path, scanned(child) | {"T2w": crop(t2w, np.s_[0:200, 0:200, 4:200])})
    ).metrics
    assert found.get("csf_ml") is None
    assert found["sulcal_csf_ml"] == pytest.approx(usual.metrics["sulcal_csf_ml"], rel=0.15)


def test_the_automatic_ventricles_given_back_keep_their_volume(child, usual, tmp_path):
    write_image(tmp_path / "masks/sub-01/anat/sub-01_label-ventricles_mask.nii.gz", usual.images[VENTRICLES])
    found = measured(write_dataset(tmp_path, scanned(child)), derivatives=[tmp_path / "masks"])
    assert found.metrics["ventricle_ml"] == pytest.approx(usual.metrics["ventricle_ml"], rel=0.01)


def test_another_gain_and_axis_order_give_the_same_answer_on_the_files_own_grid(
    child, usual, tmp_path, open_report
):
    scans = scanned(child)
    bids = write_dataset(
        tmp_path / "bids", {name: image.with_data(image.data * 0.1) for name, image in scans.items()}
    )
    path = bids / "sub-01/anat/sub-01_T2w.nii.gz"
    nib.save(nib.load(path).as_reoriented([[2, -1], [0, 1], [1, -1]]), path)
    assert main([str(bids), str(tmp_path / "out"), "participant", "--nprocs", "2"]) == 0
    row = read_metrics(tmp_path / "out").iloc[0]
    for name in DEFAULT_FEATURES:
        assert row[name] == pytest.approx(usual.metrics[name], rel=0.02)
    mask = nib.load(tmp_path / "out/sub-01/anat/sub-01_desc-brain_mask.nii.gz")
    assert mask.shape == nib.load(path).shape
    np.testing.assert_allclose(mask.affine, nib.load(path).affine, atol=1e-4)
    assert not bids_errors(tmp_path / "out")
    page = open_report(tmp_path / "out/sub-01_swelling.html")
    assert f"{row['sulcal_index']:.1f}" in page.inner_text(".answer")
    assert page.inner_text(".qc") == "Scan quality: pass"
    assert page.locator("h2").all_inner_texts()[:3] == ["From open to effaced sulci", "Masks on the scan", "Sulci"]
    assert "no diagnosis" in page.inner_text("figcaption")
    assert "builtin:tu2022" in page.inner_text(".card")


def test_scans_in_different_planes_and_poses_are_aligned(child, usual, tmp_path):
    t1w = child.contrasts["T1w"]
    moved = Image(t1w.data, rigid(np.array([0.1, 0.08, -0.12]), np.array([6, -8, 5]), np.zeros(3)) @ t1w.affine)
    sagittal = scan(moved, Protocol(slice_axis=0, span_mm=150), np.random.default_rng(2))
    found = measured(write_dataset(tmp_path, scanned(child) | {"T1w": sagittal}))
    assert dice(found.images[BRAIN].data, truth(child.brain).data) > 0.96
    assert found.metrics["sulcal_index"] == pytest.approx(usual.metrics["sulcal_index"], rel=0.05)


def test_a_t2w_alone_with_the_users_mask(child, usual, tmp_path):
    mask = spoiling.widened(truth(child.brain))
    write_image(tmp_path / "masks/sub-01/anat/sub-01_desc-brain_mask.nii.gz", mask)
    found = measured(write_dataset(tmp_path, {"T2w": scanned(child)["T2w"]}), derivatives=[tmp_path / "masks"])
    assert (found.metrics["mask_source"], found.metrics["brain_ml"]) == (
        "user: brain",
        pytest.approx(volume_ml(mask)),
    )
    assert found.metrics["sulcal_index"] == pytest.approx(usual.metrics["sulcal_index"], rel=0.1)
    assert "whitestripe_t1" not in found.metrics


def test_a_stripped_t1w_keeps_its_whole_brain(child, tmp_path):
    t1w, brain = scanned(child)["T1w"], truth(child.brain)
    found = measured(write_dataset(tmp_path, {"T1w": t1w.with_data(t1w.data * brain.data)}))
    assert dice(found.images[BRAIN].data, brain.data) > 0.97
    assert found.metrics["bpf"] < 1
    assert "sulcal_index" not in found.metrics


def test_a_tenfold_voxel_size_is_refused_before_it_fills_the_memory(child, tmp_path):
    t2w = scanned(child)["T2w"]
    with pytest.raises(DataError, match="check its voxel size"):
        measured(write_dataset(tmp_path, {"T2w": Image(t2w.data, np.diag([10, 10, 10, 1]) @ t2w.affine)}))


def test_fast_is_refused_plainly_without_fsl(child, tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("FSLDIR", raising=False)
    bids = write_dataset(tmp_path / "bids", scanned(child))
    assert main([str(bids), str(tmp_path / "out"), "participant", "--segmenter", "fast"]) == 64
    assert "needs FSL" in capsys.readouterr().err


def test_a_real_pair_matches_its_mask_and_keeps_the_first_releases_scale(real_data):
    found = measured(real_data / "clinical", sessions=["1"])
    name = "clinical/sub-01/ses-1/anat/sub-01_ses-1_"
    reference = read_mask(real_data / f"reference/{name}desc-brain_mask.nii.gz")
    seen = field_of_view(read_image(real_data / f"{name}T1w.nii.gz"), reference).data
    assert dice(found.images[BRAIN].data & seen, reference.data & seen) >= 0.95
    assert found.metrics["sulcal_index"] == pytest.approx(8.7, rel=0.1)
    assert found.metrics["ventricle_ml"] == pytest.approx(16.6, rel=0.15)


def test_the_sulcal_index_falls_as_fluid_leaves_a_real_t2w(real_data):
    t2w = read_image(real_data / "clinical/sub-04/ses-1/anat/sub-04_ses-1_T2w.nii.gz")
    anatomy = find_anatomy({"T2w": t2w}, [reference_head()])
    regions = find_regions(anatomy.vote.brain, anatomy.vote.ventricles, reference_head().t1w)
    brain = anatomy.brain("T2w")

    def index(changed):
        scan = CorrectedScan.of("T2w", replace(anatomy.views["T2w"], scan=changed), brain)
        return measure_sulci(
            scan.fluid, scan.region(regions.band), scan.region(regions.white_matter)
        ).index_percent()

    for remove, amounts in ((spoiling.narrowed, (1, 2, 4)), (spoiling.dimmed, (0.5, 0.75, 1))):
        indices = np.array([index(t2w), *(index(remove(t2w, brain, each)) for each in amounts)])
        assert np.all(indices[1:] < 0.95 * indices[:-1])
        assert indices[-1] < 0.3 * indices[0]


def test_a_degraded_real_child_keeps_the_whole_brain(real_data):
    found = measured(real_data / "lowfield", "child3ya")
    reference = read_mask(real_data / "reference/lowfield/sub-child3ya/anat/sub-child3ya_desc-brain_mask.nii.gz")
    assert dice(found.images[BRAIN].data, reference.data) >= 0.94


def test_four_real_slices_give_no_biomarker(real_data, tmp_path):
    assert bidsapp.run(real_data / "four-slices", tmp_path / "out", "participant").exit_code == 1
    row = read_metrics(tmp_path / "out").iloc[0]
    assert row["qc"] == "fail"
    assert row[list(BIOMARKERS)].isna().all()
