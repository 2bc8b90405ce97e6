"""The brain and the diffusion lesion, on simulated and on real scans."""

from itertools import product

import numpy as np
import pytest

from bidsapp.datasets.diffusion import read_diffusion
from bidsapp.datasets.nifti import read_image, read_mask
from bidsapp.errors import DataError
from bidsapp.fate.names import BRAIN
from bidsapp.imaging.diffusion import fit_diffusion
from bidsapp.imaging.midline import Midline
from bidsapp.imaging.regions import label_lesions
from bidsapp.learning.metrics import dice
from bidsapp.simulation.stroke.head import Stroke, make_head
from bidsapp.simulation.stroke.planting import plant_infarct
from bidsapp.simulation.stroke.scanner import B_VALUES, View, axial_grid, scan_dwi
from bidsapp.workflows.found import Found
from bidsapp.workflows.stroke import CORE
from bidsapp.workflows.stroke.anatomy import read_anatomy
from tests.stroke.helpers import measure, notes, raw_dwi, select_case

TRACE_FILE, ADC_FILE = "sub-1/dwi/sub-1_trace.nii.gz", "sub-1/dwi/sub-1_ADC.nii.gz"


@pytest.mark.parametrize(("core_ml", "adc_ratio"), [(0, 1), (6, 0.55), (90, 0.76), (250, 0.6)])
def test_small_faint_and_huge_cores_are_measured(tmp_path, core_ml, adc_ratio):
    random = np.random.default_rng(core_ml)
    head = make_head(Stroke(1, core_ml, core_ml, 0, adc_ratio), random)
    view = View(axial_grid(72, 24, 5), np.eye(4)).moved(12, 3, random)
    metrics = measure(tmp_path, raw_dwi(scan_dwi(head, view, adc_ratio, random))).metrics
    assert metrics["core_ml"] == pytest.approx(core_ml, rel=0.25 if adc_ratio > 0.7 else 0.15)
    assert metrics["side"] == ("right" if core_ml else "none")
    assert metrics["adc_below_620_ml"] <= metrics["core_ml"]
    assert "hypoperfusion_ml" not in metrics


def test_a_mirrored_scan_gives_the_other_side_and_the_same_volume(tmp_path, patient):
    plain = measure(tmp_path / "plain", raw_dwi(patient.dwi))
    mirrored = measure(tmp_path / "mirrored", raw_dwi(patient.dwi.with_data(patient.dwi.data[::-1])))
    assert (plain.metrics["side"], mirrored.metrics["side"]) == ("left", "right")
    assert mirrored.metrics["core_ml"] == pytest.approx(plain.metrics["core_ml"], rel=0.03)
    assert dice(plain.images[BRAIN].data, patient.truth["brain"].data) > 0.95


def test_a_real_adc_alone_gives_no_core_until_one_is_planted(tmp_path, real_data):
    anatomy = read_anatomy(Found(), select_case(real_data / "volunteer").visits[0])
    right = anatomy.midline.hemisphere(anatomy.brain, "right")
    for ml, adc in ((0, anatomy.adc), (100, plant_infarct(anatomy.trace, anatomy.adc, right, 100, 0.65)[1])):
        stripped = adc.with_data(adc.data * anatomy.brain.data)
        assert measure(tmp_path, {ADC_FILE: stripped}).metrics["core_ml"] == pytest.approx(ml, rel=0.15)


@pytest.mark.parametrize("adc_ratio", [0.65, 0.72])
def test_early_mirror_image_infarcts_in_a_real_head_are_measured(tmp_path, real_data, adc_ratio):
    anatomy = read_anatomy(Found(), select_case(real_data / "volunteer").visits[0])
    right = anatomy.midline.hemisphere(anatomy.brain, "right")
    trace, adc, infarct = plant_infarct(anatomy.trace, anatomy.adc, right, 30, adc_ratio)
    twin = (anatomy.midline.mirror(infarct).data > 0.5) & (adc.data < 1.2e-3)
    fall = twin * (1 - adc_ratio) * adc.data
    files = {
        TRACE_FILE: trace.with_data(trace.data * np.exp(1000 * fall)),
        ADC_FILE: adc.with_data(adc.data - fall),
    }
    metrics = measure(tmp_path, files).metrics
    assert (metrics["side"], metrics["core_ml"]) == (
        "both",
        pytest.approx(30 + twin.sum() * adc.voxel_ml, rel=0.15),
    )


def test_mirror_image_infarcts_do_not_hide_each_other(tmp_path, patient):
    core, data = patient.truth["core"].data, patient.dwi.data.astype(float)
    data[core[::-1], 1:] *= 1.5
    result = measure(tmp_path, raw_dwi(patient.dwi.with_data(data)))
    assert result.metrics["side"] == "both"
    assert dice(result.images[CORE].data, core | core[::-1]) > 0.8


def test_a_coils_shading_is_no_lesion(tmp_path, patient):
    gain = np.exp(np.linspace(-0.5, 0.5, patient.dwi.shape[0]))[:, None, None, None]
    result = measure(tmp_path, raw_dwi(patient.dwi.with_data(patient.dwi.data * gain)))
    assert dice(result.images[CORE].data, patient.truth["core"].data) > 0.85


@pytest.mark.parametrize(("kept", "warning"), [(TRACE_FILE, "no ADC"), (ADC_FILE, "no trace")])
def test_one_stripped_image_gives_a_core_with_a_warning(tmp_path, patient, kept, warning):
    fitted, brain = fit_diffusion(patient.dwi, B_VALUES), patient.truth["brain"]
    image = fitted.trace if kept == TRACE_FILE else fitted.adc
    result = measure(tmp_path, {kept: image.with_data(image.data * brain.data)})
    assert result.qc == "warn" and warning in notes(result)
    assert dice(result.images[CORE].data, patient.truth["core"].data) > 0.75


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("noise", "noise|no human brain"), ("unweighted", "not a diffusion-weighted"), ("tiny", "no human brain")],
)
def test_what_is_not_a_human_dwi_is_refused(tmp_path, patient, fault, cause):
    fitted = fit_diffusion(patient.dwi, B_VALUES)
    files = {
        "noise": raw_dwi(patient.dwi.with_data(np.random.default_rng(0).rayleigh(30, patient.dwi.data.shape))),
        "unweighted": {TRACE_FILE: fitted.b0, ADC_FILE: fitted.adc},
        "tiny": raw_dwi(type(patient.dwi)(patient.dwi.data, np.diag([0.3, 0.3, 0.6, 1]))),
    }
    with pytest.raises(DataError, match=cause):
        measure(tmp_path, files[fault])


def test_a_real_dwi_and_adc_that_are_swapped_are_refused(tmp_path, real_data):
    dwi, adc = (read_image(next(real_data.glob(f"isles22/**/*0009_*_{end}.nii.gz"))) for end in ("dwi", "adc"))
    with pytest.raises(DataError, match="swapped"):
        measure(tmp_path, {TRACE_FILE: adc, ADC_FILE: dwi})


@pytest.mark.parametrize(("case", "side", "min_dice"), [("0001", "both", 0.6), ("0009", "left", 0.75)])
def test_small_real_lesions_are_found(real_data, case, side, min_dice):
    result = measure(real_data / "isles22/rawdata", label=f"strokecase{case}")
    (outline,) = (real_data / "isles22/derivatives").rglob(f"*{case}_ses-0001_msk.nii.gz")
    core, truth = result.images[CORE].data, read_mask(outline)
    assert dice(core, truth.data) >= min_dice
    numbers, count = label_lesions(truth)
    assert np.count_nonzero(np.unique(numbers[core])) >= 0.6 * count
    assert (result.metrics["side"], result.qc) == (side, "pass")


@pytest.mark.parametrize("label", ["canonAP", "canonSagittal", "philipsSlab", "siemensB2500", "uihTurned"])
def test_a_real_volunteer_is_not_announced_as_a_stroke(real_data, label):
    metrics = measure(real_data / "volunteers", label=label).metrics
    assert metrics["core_ml"] <= 0.5 and metrics["side"] == "none"


def test_a_real_volunteer_has_no_core_until_one_is_planted(tmp_path, real_data):
    healthy = measure(real_data / "volunteer")
    assert healthy.qc == "pass" and healthy.metrics["core_ml"] <= 1
    diffusion, _ = read_diffusion(select_case(real_data / "volunteer").visits[0].scans)
    right = Midline(**healthy.details["midline"]).hemisphere(healthy.images[BRAIN], "right")
    for ml, adc_ratio in product((30, 100, 200), (0.65, 0.77)):
        trace, adc, _ = plant_infarct(diffusion.trace, diffusion.adc, right, ml, adc_ratio)
        assert measure(tmp_path, {TRACE_FILE: trace, ADC_FILE: adc}).metrics["core_ml"] == pytest.approx(
            ml, rel=0.25 if adc_ratio > 0.7 else 0.15
        )
