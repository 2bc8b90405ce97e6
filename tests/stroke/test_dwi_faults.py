"""Motion, spoiled slices, clipping and ghosts in a DWI: corrected where other volumes allow, and else named."""

import numpy as np
import pytest

from benchmarks import dwi_spoiling
from bidsapp.datasets.nifti import read_series
from bidsapp.errors import DataError
from bidsapp.fate.names import ADC
from bidsapp.imaging.clipping import clipped_share
from bidsapp.imaging.diffusion import fit_diffusion
from bidsapp.imaging.dwi_motion import realign
from bidsapp.imaging.dwi_slices import repair_series
from bidsapp.imaging.ghosts import ghost_ratio
from bidsapp.imaging.grids import resample
from bidsapp.imaging.motion import displacement_mm, rigid
from bidsapp.simulation.stroke.scanner import B_VALUES
from bidsapp.workflows.stroke import methods
from tests.stroke.helpers import measure, notes, raw_dwi

B = np.array(B_VALUES)


@pytest.fixture(scope="module")
def clean(tmp_path_factory, patient):
    return measure(tmp_path_factory.mktemp("clean"), raw_dwi(patient.dwi))


def with_gain(patient, gain, slices, volumes):
    data = patient.dwi.data.astype(np.float32)
    data[:, :, slices, volumes] *= gain
    return patient.dwi.with_data(data)


def adc_error(result, clean, patient):
    """The largest shift in any slice's median ADC, as a share."""
    tissue = patient.truth["brain"].data & (clean.images[ADC].data > 0)
    ratios = result.images[ADC].data / np.where(tissue, clean.images[ADC].data, 1)
    return max(abs(np.median(ratios[..., z][tissue[..., z]]) - 1) for z in range(4, 16))


def test_a_sound_series_is_left_as_it_is(clean, patient):
    assert repair_series(patient.dwi, B).series is patient.dwi
    assert realign(patient.dwi, B).series is patient.dwi
    assert (clean.qc, notes(clean), clean.details["dwi_steps"]) == ("pass", "", [])


def test_no_fault_is_found_in_real_volunteers_slices(real_data):
    paths = sorted(real_data.glob("volunteer*/sub-*/dwi/*_dwi.nii.gz"))
    assert len(paths) > 10
    for path in paths:
        repair = repair_series(read_series(path), np.loadtxt(str(path).replace(".nii.gz", ".bval")))
        assert not repair.estimated and not repair.restored, path.name


@pytest.mark.parametrize("volume", [0, 2])
def test_a_known_move_of_one_volume_is_undone(patient, volume):
    move = rigid(np.radians([0, 0, 4]), np.array([2.5, -2, 0]), np.zeros(3))
    data, brain = patient.dwi.data.astype(np.float32), patient.truth["brain"]
    data[..., volume] = resample(brain.with_data(data[..., volume]), brain, move, cubic=True).data
    found = realign(patient.dwi.with_data(data), B)
    assert found.displacement_mm[volume] == pytest.approx(displacement_mm(move[None], brain)[0], abs=0.6)
    assert np.count_nonzero(found.displacement_mm) == 1

    def error(series):
        return np.abs(series[..., volume] - patient.dwi.data[..., volume])[brain.data].mean()

    assert error(found.series.data) < 0.5 * error(data)


def test_far_motion_is_corrected_and_still_warns(tmp_path, clean, patient):
    result = measure(tmp_path, raw_dwi(dwi_spoiling.moved(patient.dwi, 8)))
    assert result.qc == "warn" and "the head moved" in notes(result)
    assert result.metrics["core_ml"] == pytest.approx(clean.metrics["core_ml"], rel=0.1)
    assert "realigned" in methods.describe([result])[0]


@pytest.mark.parametrize(("gain", "kind"), [(0.5, "2 dark slices"), (0, "2 dropped slices")])
def test_slices_that_other_directions_show_are_restored(tmp_path, clean, patient, gain, kind):
    result = measure(tmp_path, raw_dwi(with_gain(patient, gain, [9, 12], 2)))
    assert result.qc == "pass" and f"{kind}, restored" in notes(result)
    assert adc_error(result, clean, patient) < 0.03
    assert result.metrics["core_ml"] == pytest.approx(clean.metrics["core_ml"], rel=0.05)


@pytest.mark.parametrize(
    ("gain", "slices", "volumes", "kind"),
    [
        (0.6, 10, 0, "1 dark slice at b = 0"),
        (0, 10, slice(1, None), "1 dropped slice at b = 1000"),
        (0.7, slice(0, None, 2), slice(1, None), "banded slices at b = 1000"),
    ],
)
def test_slices_that_no_other_volume_shows_are_estimated_with_a_warning(
    tmp_path, clean, patient, gain, slices, volumes, kind
):
    result = measure(tmp_path, raw_dwi(with_gain(patient, gain, slices, volumes)))
    assert result.qc == "warn" and kind in notes(result)
    assert adc_error(result, clean, patient) < 0.08
    assert result.metrics["core_ml"] == pytest.approx(clean.metrics["core_ml"], rel=0.12)


def test_a_dark_slice_behind_a_ready_adc_is_found(tmp_path, clean, patient):
    fitted = fit_diffusion(with_gain(patient, 0.6, 10, 0), B)
    files = {"sub-1/dwi/sub-1_trace.nii.gz": fitted.trace, "sub-1/dwi/sub-1_ADC.nii.gz": fitted.adc}
    result = measure(tmp_path, files)
    assert result.qc == "warn" and "the ADC map has 1 dark slice" in notes(result)
    assert result.metrics["core_ml"] == pytest.approx(clean.metrics["core_ml"], rel=0.1)


def test_a_clipped_infarct_warns(tmp_path, patient):
    result = measure(tmp_path, raw_dwi(dwi_spoiling.clipped(patient.dwi, 1.25)))
    assert result.qc == "warn" and "clipped" in notes(result)


def test_clipped_tissue_is_refused_and_not_read_as_a_fall_in_adc(tmp_path, patient):
    with pytest.raises(DataError, match=r"sub-1_dwi\.nii\.gz.*clipped at the b = 0 image"):
        measure(tmp_path, raw_dwi(patient.dwi.with_data(np.minimum(patient.dwi.data, 700))))


@pytest.mark.parametrize(("change", "word"), [("noisy", "noisy"), ("striped", "striped"), ("blurred", "blurred")])
def test_a_poor_image_warns(tmp_path, patient, change, word):
    result = measure(tmp_path, raw_dwi(dwi_spoiling.HEAVY[change](patient.dwi.with_data(patient.dwi.data * 1.0))))
    assert result.qc == "warn" and word in notes(result)


def test_the_clipped_share_is_that_of_the_plateau_and_rounding_is_none():
    values = np.random.default_rng(0).normal(100, 10, 100_000).round()
    assert clipped_share(values) == 0
    assert clipped_share(np.minimum(values, 115)) == np.mean(values >= 115)


@pytest.mark.parametrize("share", [0, 0.05, 0.25])
def test_a_ghost_is_measured(patient, share):
    trace = fit_diffusion(dwi_spoiling.ghosted(patient.dwi, share), B).trace
    assert ghost_ratio(trace, patient.truth["brain"]) == pytest.approx(share, abs=0.02 + 0.3 * share)
