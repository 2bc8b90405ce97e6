"""Usable scans pass, broken ones give no number, and artefacts are named."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.artefacts import ARTEFACTS, with_dark_slice
from benchmarks.hard_scans import WRONG_HEADERS
from bidsapp.datasets.atlas_heads import load_heads, reference_head
from bidsapp.datasets.atlases import find_atlas
from bidsapp.datasets.nifti import read_image, read_mask
from bidsapp.imaging.grids import bounding_box, crop, resample_mask
from bidsapp.imaging.heads import Build, likeness, mean_head
from bidsapp.imaging.image import Image
from bidsapp.imaging.masks import dilate
from bidsapp.imaging.motion import rigid
from bidsapp.imaging.placement import place
from bidsapp.learning.metrics import dice
from bidsapp.simulation import swelling as simulator
from bidsapp.simulation.swelling import Protocol, grow_child, scan
from bidsapp.workflows.swelling import BRAIN, checks
from bidsapp.workflows.swelling.anatomy import find_anatomy
from bidsapp.workflows.swelling.artefacts import check_artefacts, mend_slices
from tests.swelling.scans import AXIAL, measured, scanned, truth, write_dataset


@pytest.fixture(scope="module")
def child():
    return grow_child(0.1, np.random.default_rng(7))


@pytest.fixture(scope="module")
def heads():
    return list(load_heads(find_atlas("adult")).values())


@pytest.fixture(scope="module")
def anatomy(child, heads):
    return find_anatomy({"T2w": scanned(child)["T2w"]}, heads)


def upside_down(image):
    return image.with_data(image.data[:, :, ::-1])


def early_echo(t2w):
    """With a fifth of the T2w's decay."""
    top = np.percentile(t2w.data, 99.5)
    relative = np.maximum(t2w.data, 0) / top
    return t2w.with_data(relative**0.2 * np.minimum(relative / 0.15, 1))


def with_t2w(change):
    return lambda child: scanned(child) | {"T2w": change(scanned(child)["T2w"])}


SPOILS = {
    "proton density": (with_t2w(early_echo), "proton-density"),
    "swapped": (lambda child: dict(zip(("T2w", "T1w"), scanned(child).values(), strict=True)), "swapped"),
    "noise": (
        lambda child: {"T1w": truth(child.brain).with_data(np.random.default_rng(0).random((124, 148, 19)))},
        "registration",
    ),
    "upside down": (lambda child: {"T1w": upside_down(scanned(child)["T1w"])}, "upside down"),
    "one upside down": (with_t2w(upside_down), "T1w to the T2w"),
    "one mirrored": (with_t2w(lambda t2w: t2w.with_data(t2w.data[::-1])), "T1w to the T2w"),
    "thin slab": (lambda child: scanned(child, replace(AXIAL, span_mm=40)), "coverage"),
    "low slab": (lambda child: {"T2w": (t2w := scanned(child)["T2w"]).with_data(t2w.data[..., :11])}, "coverage"),
}


@pytest.mark.parametrize("spoil", SPOILS)
def test_a_spoiled_scan_fails_and_gives_no_number(child, tmp_path, spoil):
    make, cause = SPOILS[spoil]
    found = measured(write_dataset(tmp_path, make(child)))
    assert cause in found.failure
    assert list(found.metrics) == ["mask_source"]


@pytest.mark.parametrize("fault", ["back to front", "both"])
def test_a_flipped_head_fits_worse_than_its_flipped_copy(child, heads, fault):
    t2w, turn = scanned(child)["T2w"], np.eye(4)
    turn[:3, :3] = WRONG_HEADERS[fault]
    assert place(Image(t2w.data, turn @ t2w.affine), mean_head(heads), "T2w").lead < -checks.MIN_LEAD


@pytest.mark.parametrize(
    ("change", "cause"), [({"lead": 0.05}, "no better"), ({"lead": -0.3}, "upside down"), ({"fit": 0.1}, "shape")]
)
def test_weak_evidence_for_a_pose_fails(anatomy, change, cause):
    doubtful = replace(anatomy, placement=replace(anatomy.placement, **change))
    (finding,) = checks.check_anatomy(doubtful, None, reference_head())
    assert (finding.level, cause in finding.text) == ("fail", True)


def test_a_head_that_is_turned_aside_is_placed(child, heads):
    turned = rigid(np.array([0, 0, 1.1]), np.zeros(3), np.zeros(3))
    t1w, brain = (Image(each.data, turned @ each.affine) for each in (scanned(child)["T1w"], truth(child.brain)))
    head = mean_head(heads)
    assert dice(resample_mask(head.brain, t1w, place(t1w, head, "T1w").to_standard).data, brain.data) > 0.95


def test_a_tightly_cropped_scan_passes(child, tmp_path):
    brain = truth(child.brain)
    box = bounding_box(brain)
    found = measured(write_dataset(tmp_path, {"T2w": crop(scanned(child)["T2w"], box)}))
    assert found.qc == "pass"
    assert dice(found.images[BRAIN].data, brain.data[box]) > 0.95


def test_a_stripped_scan_with_noise_around_it_keeps_its_whole_brain(child, tmp_path):
    t1w = child.contrasts["T1w"]
    stripped = scan(t1w.with_data(t1w.data * child.brain.data), AXIAL, np.random.default_rng(0))
    found = measured(write_dataset(tmp_path, {"T1w": stripped}))
    assert dice(found.images[BRAIN].data, truth(child.brain).data) > 0.97


def test_no_brain_is_drawn_where_there_is_no_signal(child, tmp_path):
    t2w = scanned(child)["T2w"]
    is_lost = np.broadcast_to(np.arange(t2w.shape[1])[:, None] < 40, t2w.shape)
    found = measured(write_dataset(tmp_path, {"T2w": t2w.with_data(t2w.data * ~is_lost)}))
    assert (truth(child.brain).data & is_lost).sum() > 2000
    assert not (found.images[BRAIN].data & is_lost).any()
    assert found.metrics.get("csf_ml") is None


def test_an_infants_contrast_is_found_unless_the_age_rules_it_out(heads, monkeypatch):
    monkeypatch.setitem(simulator.TISSUE_LEVELS, "T2w", (1.9, 0.9, 1.2))
    t2w = grow_child(0.1, np.random.default_rng(7)).contrasts["T2w"]
    infant = scan(Image(t2w.data, np.diag([0.8, 0.8, 0.8, 1]) @ t2w.affine), AXIAL, np.random.default_rng(0))
    assert not place(infant, mean_head(heads), "T2w").build.is_myelinated
    assert place(infant, mean_head(heads), "T2w", may_be_infant=False).build.is_myelinated


def test_a_brain_without_fluid_is_not_taken_for_a_proton_density_scan_if_its_eyes_are_bright(child, anatomy):
    brain, to_standard = anatomy.brain("T2w"), anatomy.placement.to_standard

    def verdicts(outside):
        t2w = brain.with_data(np.where(dilate(brain, 4).data, 1.0, outside))
        return [each.level for each in checks.check_fluid_is_bright(t2w, brain, to_standard, Build())]

    whole = truth(child.brain, Protocol(span_mm=180))
    brain = resample_mask(brain, whole)
    assert [verdicts(eyes) for eyes in (2.5, 1.1, 0)] == [[], ["fail"], ["warn"]]


@pytest.mark.parametrize("name", ["none", "ghosts", "shifted slices", "clipped", "wrap-around"])
def test_an_artefact_is_named(anatomy, name):
    view = anatomy.views["T2w"]
    spoiled = ARTEFACTS[name](view.scan, np.random.default_rng(0)) if name in ARTEFACTS else view.scan
    brain = resample_mask(anatomy.brain("T2w"), spoiled)
    texts = [each.text for each in check_artefacts("T2w", spoiled, brain, view.to_standard)]
    assert (texts == []) if name == "none" else any(name in text for text in texts)


def test_a_dark_slice_is_named_and_evened_out(child):
    t2w = scanned(child)["T2w"]
    assert mend_slices("T2w", t2w) == (t2w, [])
    mended, (finding,) = mend_slices(
        "T2w", with_dark_slice(t2w.with_data(1.0 * t2w.data), np.random.default_rng(0))
    )
    assert "1 dark slice" in finding.text
    np.testing.assert_allclose(mended.data.mean(axis=(0, 1)), t2w.data.mean(axis=(0, 1)), rtol=0.08)


def test_a_mask_that_is_off_its_edges_is_caught(anatomy):
    view, voted = anatomy.views["T2w"], anatomy.vote.brain
    shrunk = voted.with_data(~dilate(voted.with_data(voted.data < 0.5), 18).data)
    assert checks.edge_share(view.copy, voted, view.covered) > 0.7
    assert checks.edge_share(view.copy, shrunk, view.covered) < checks.EDGE_SHARE[0]


@pytest.mark.parametrize("contrast", ["T1w", "T2w"])
def test_a_mask_that_leaks_into_the_skull_is_caught(contrast):
    head = load_heads(find_atlas("adult"))["colin27"]
    image, brain = (
        Image(each.data, np.diag([1.7, 1.7, 1.7, 1])) for each in (likeness(head, contrast), head.brain)
    )
    assert not list(checks.check_mask(image, brain, brain, contrast))
    leaking = dilate(brain, 7)
    (finding,) = checks.check_mask(image, leaking, leaking, contrast)
    assert (finding.level, "leaks" in finding.text) == ("fail", True)


def test_a_given_mask_that_takes_the_scalp_is_caught(child):
    brain = truth(child.brain)
    findings = checks.check_mask(scanned(child)["T2w"], dilate(brain, 9), brain, "T2w")
    assert "fail" in [finding.level for finding in findings]


def test_a_real_newborn_and_a_scan_after_contrast_get_numbers(real_data):
    newborn, enhanced = (measured(real_data / "hard-heads", label) for label in ("newborn", "contrast"))
    assert (newborn.qc, enhanced.qc) == ("warn", "pass")
    assert "unmyelinated" in newborn.findings[0].text
    reference = read_mask(real_data / "reference/hard-heads/sub-newborn/anat/sub-newborn_desc-brain_mask.nii.gz")
    assert dice(newborn.images[BRAIN].data, resample_mask(reference, newborn.images[BRAIN]).data) > 0.93
    assert enhanced.metrics["ventricle_ml"] > 2


def test_the_real_newborn_back_to_front_is_refused(real_data, heads):
    t1w = read_image(real_data / "hard-heads/sub-newborn/anat/sub-newborn_T1w.nii.gz")
    assert place(t1w.with_data(t1w.data[:, ::-1]), mean_head(heads), "T1w").lead < checks.MIN_LEAD
