"""From scans to numbers: simulated children with known truth, and real heads."""

from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest

import bidsapp
from benchmarks import spoiling
from bidsapp.cli.analysis import main
from bidsapp.datasets.atlas_heads import load_heads, reference_head
from bidsapp.datasets.atlases import AtlasInfo, find_atlas
from bidsapp.datasets.files import write_json
from bidsapp.datasets.index import Dataset
from bidsapp.datasets.nifti import read_image, read_mask, write_image
from bidsapp.errors import DataError
from bidsapp.imaging.grids import field_of_view, resample_mask
from bidsapp.imaging.heads import likeness, mean_head
from bidsapp.imaging.image import Image, volume_ml
from bidsapp.imaging.masks import dilate
from bidsapp.imaging.motion import rigid
from bidsapp.imaging.placement import place
from bidsapp.imaging.sulci import find_regions, measure_sulci
from bidsapp.learning.metrics import dice
from bidsapp.simulation.swelling import Protocol, grow_child, scan, thick_slices
from bidsapp.workflows.contract import Context
from bidsapp.workflows.swelling import BIOMARKERS, BRAIN, VENTRICLES, SwellingOptions
from bidsapp.workflows.swelling.anatomy import find_anatomy
from bidsapp.workflows.swelling.checks import check_age, check_mask
from bidsapp.workflows.swelling.extract import extract
from bidsapp.workflows.swelling.select import select
from bidsapp.workflows.swelling.train import DEFAULT_FEATURES
from tests.support import bids_errors, read_metrics

AXIAL = Protocol()


def scanned(child, protocol=AXIAL):
    return {name: scan(image, protocol, np.random.default_rng(1)) for name, image in child.contrasts.items()}


def truth(fraction, protocol=AXIAL):
    slices = thick_slices(fraction, protocol)
    return slices.with_data(slices.data > 0.5)


def write_dataset(root, scans):
    write_json(root / "dataset_description.json", {"Name": "test", "BIDSVersion": "1.10.0"})
    for contrast, image in scans.items():
        write_image(root / f"sub-01/anat/sub-01_{contrast}.nii.gz", image)
    return root


def measured(root, label="01", **settings):
    case = select(Dataset(root, **settings).participant(label), SwellingOptions())[0]
    return extract(case, Context(SwellingOptions(), 0))[0]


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
    assert page.inner_text(".qc") == "QC: pass"
    assert page.locator("h2").all_inner_texts()[:2] == ["Masks on the scan", "Sulci"]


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


def upside_down(image):
    return image.with_data(image.data[:, :, ::-1])


def early_echo(t2w):
    """With a fifth of the T2w's decay."""
    top = np.percentile(t2w.data, 99.5)
    relative = np.maximum(t2w.data, 0) / top
    return t2w.with_data(relative**0.2 * np.minimum(relative / 0.15, 1))


SPOILS = {
    "proton density": (
        lambda child: scanned(child) | {"T2w": early_echo(scanned(child)["T2w"])},
        "proton-density",
    ),
    "swapped": (lambda child: dict(zip(("T2w", "T1w"), scanned(child).values(), strict=True)), "swapped"),
    "noise": (
        lambda child: {"T1w": truth(child.brain).with_data(np.random.default_rng(0).random((124, 148, 19)))},
        "regi",
    ),
    "upside down": (lambda child: {"T1w": upside_down(scanned(child)["T1w"])}, "registration"),
    "one upside down": (
        lambda child: scanned(child) | {"T2w": upside_down(scanned(child)["T2w"])},
        "T1w to the T2w",
    ),
    "thin slab": (lambda child: scanned(child, replace(AXIAL, span_mm=40)), "coverage"),
    "low slab": (lambda child: {"T2w": (t2w := scanned(child)["T2w"]).with_data(t2w.data[..., :11])}, "coverage"),
}


@pytest.mark.parametrize("spoil", SPOILS)
def test_a_spoiled_scan_fails_and_gives_no_number(child, tmp_path, spoil):
    make, cause = SPOILS[spoil]
    found = measured(write_dataset(tmp_path, make(child)))
    assert cause in found.failure
    assert list(found.metrics) == ["mask_source"]


def test_a_tenfold_voxel_size_is_refused_before_it_fills_the_memory(child, tmp_path):
    t2w = scanned(child)["T2w"]
    with pytest.raises(DataError, match="check its voxel size"):
        measured(write_dataset(tmp_path, {"T2w": Image(t2w.data, np.diag([10, 10, 10, 1]) @ t2w.affine)}))


@pytest.mark.parametrize("contrast", ["T1w", "T2w"])
def test_a_mask_that_leaks_into_the_skull_is_caught(contrast):
    head = load_heads(find_atlas("adult"))["colin27"]
    image, brain = (
        Image(each.data, np.diag([1.7, 1.7, 1.7, 1])) for each in (likeness(head, contrast), head.brain)
    )
    assert not list(check_mask(image, brain, brain, contrast))
    leaking = dilate(brain, 7)
    (finding,) = check_mask(image, leaking, leaking, contrast)
    assert (finding.level, "leaks" in finding.text) == ("fail", True)


def test_a_given_mask_that_takes_the_scalp_is_caught(child):
    brain = truth(child.brain)
    assert "fail" in [
        finding.level for finding in check_mask(scanned(child)["T2w"], dilate(brain, 9), brain, "T2w")
    ]


def test_a_head_that_is_turned_aside_is_placed(child):
    turned = rigid(np.array([0, 0, 1.1]), np.zeros(3), np.zeros(3))
    t1w, brain = (Image(each.data, turned @ each.affine) for each in (scanned(child)["T1w"], truth(child.brain)))
    head = mean_head(list(load_heads(find_atlas("adult")).values()))
    assert dice(resample_mask(head.brain, t1w, place(t1w, head, "T1w").to_standard).data, brain.data) > 0.95


@pytest.mark.parametrize(
    ("age", "atlas", "levels"),
    [(1, (18, 45), ["warn"]), (5, (18, 45), ["pass"]), (5, (3, 13), []), (70, (18, 45), []), (None, (3, 13), [])],
)
def test_an_age_far_from_the_atlass_is_noted(age, atlas, levels):
    assert [finding.level for finding in check_age(age, AtlasInfo(age_years=atlas))] == levels


def test_fast_is_refused_plainly_without_fsl(child, tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("FSLDIR", raising=False)
    bids = write_dataset(tmp_path / "bids", scanned(child))
    assert main([str(bids), str(tmp_path / "out"), "participant", "--segmenter", "fast"]) == 64
    assert "needs FSL" in capsys.readouterr().err


def test_two_real_visits_agree_and_match_their_masks(real_data):
    visits = []
    for session in "12":
        found = measured(real_data / "clinical", sessions=[session])
        name = f"clinical/sub-01/ses-{session}/anat/sub-01_ses-{session}_"
        reference = read_mask(real_data / f"reference/{name}desc-brain_mask.nii.gz")
        seen = field_of_view(read_image(real_data / f"{name}T1w.nii.gz"), reference).data
        assert dice(found.images[BRAIN].data & seen, reference.data & seen) >= 0.95
        visits.append(found.metrics)
    assert visits[1]["sulcal_index"] == pytest.approx(visits[0]["sulcal_index"], rel=0.15)
    assert visits[1]["bpf"] == pytest.approx(visits[0]["bpf"], abs=0.003)


def test_the_sulcal_index_falls_at_every_step_as_fluid_leaves_a_real_t2w_with_bright_fluid(real_data):
    t2w = read_image(real_data / "clinical/sub-04/ses-1/anat/sub-04_ses-1_T2w.nii.gz")
    anatomy = find_anatomy({"T2w": t2w}, [reference_head()], map)
    regions = find_regions(anatomy.vote.brain, anatomy.vote.ventricles, reference_head().t1w)
    scans = [spoiling.dimmed(t2w, anatomy.brain("T2w", t2w), share) for share in (0, 0.25, 0.5, 1)]
    indices = np.array([measure_sulci(each, regions, anatomy.to_standard["T2w"]).index_percent for each in scans])
    assert np.all(indices[1:] < 0.97 * indices[:-1])
    assert indices[-1] < 0.45 * indices[0]


def test_a_degraded_real_child_keeps_the_whole_brain(real_data):
    found = measured(real_data / "lowfield", "child3ya")
    reference = read_mask(real_data / "reference/lowfield/sub-child3ya/anat/sub-child3ya_desc-brain_mask.nii.gz")
    assert dice(found.images[BRAIN].data, reference.data) >= 0.94


def test_four_real_slices_give_no_biomarker(real_data, tmp_path):
    assert bidsapp.run(real_data / "four-slices", tmp_path / "out", "participant").exit_code == 1
    row = read_metrics(tmp_path / "out").iloc[0]
    assert row["qc"] == "fail"
    assert row[list(BIOMARKERS)].isna().all()
