"""Spoiled slices, leakage and mix-ups in a DSC series."""

import numpy as np
import pytest

from bidsapp.imaging.dsc_slices import repair_frames
from bidsapp.imaging.grids import smooth
from bidsapp.simulation.stroke import Protocol, simulate_patient
from bidsapp.simulation.stroke.head import Stroke
from bidsapp.workflows.stroke import FEATURES
from bidsapp.workflows.stroke.report import answer
from tests.stroke.helpers import measure, notes, raw_dwi
from tests.stroke.test_perfusion import PERF, raw_files, time_map


@pytest.fixture(scope="module")
def clean(tmp_path_factory, patient):
    return measure(tmp_path_factory.mktemp("clean"), raw_files(patient))


def peak_frame(patient):
    return int(patient.dsc.data[patient.truth["brain"].data].mean(axis=0).argmin())


def measure_series(root, patient, data):
    return measure(root, raw_files(patient, patient.dsc.with_data(data)))


def test_a_sound_series_is_left_as_it_is(clean, patient):
    assert repair_frames(patient.dsc, 1.5 * np.arange(40)).series is patient.dsc
    assert clean.qc == "pass"
    assert not {"refilled_slices", "leakage"} & set(clean.details["perfusion_steps"])


@pytest.mark.parametrize(
    ("gain", "slices", "after_peak"),
    [(0.4, 10, 10), (0.4, 10, 0), (0, slice(None), 6), (0.7, slice(0, None, 2), 12), (1.4, 8, -9)],
    ids=["dark", "dark at the peak", "a whole frame", "banded", "bright in the baseline"],
)
def test_a_spoiled_slice_is_refilled(tmp_path, clean, patient, gain, slices, after_peak):
    data = patient.dsc.data.astype(np.float32)
    data[:, :, slices, peak_frame(patient) + after_peak] *= gain
    result = measure_series(tmp_path, patient, data)
    assert result.qc == "pass" and "refilled" in notes(result)
    assert result.metrics["hypoperfusion_ml"] == pytest.approx(clean.metrics["hypoperfusion_ml"], rel=0.05)


def test_a_slice_that_is_lost_throughout_warns(tmp_path, patient):
    data = patient.dsc.data.copy()
    data[:, :, 10] = 0
    result = measure_series(tmp_path, patient, data)
    assert result.qc == "warn" and "1 dropped slice in every frame" in notes(result)


@pytest.mark.parametrize("region", ["brain", "hypoperfusion"])
def test_leakage_is_taken_off(tmp_path, clean, patient, region):
    course = np.clip((np.arange(40) - peak_frame(patient)) / 15, 0, 1)
    leaking = smooth(patient.truth[region], 2).data
    result = measure_series(tmp_path, patient, patient.dsc.data * (1 + 0.2 * leaking[..., None] * course))
    assert "leakage" in result.details["perfusion_steps"]
    assert result.metrics["hypoperfusion_ml"] == pytest.approx(clean.metrics["hypoperfusion_ml"], rel=0.1)
    for name in ("cbv", "mtt"):
        found, expected = (each.images[FEATURES[name]].data[leaking > 0.9] for each in (result, clean))
        assert np.median(found) == pytest.approx(np.median(expected), rel=0.2), name


def test_a_clipped_baseline_warns(tmp_path, patient):
    result = measure_series(tmp_path, patient, np.minimum(patient.dsc.data, 1000))
    assert "clipped" in notes(result) and result.qc != "pass"


def test_a_series_of_another_head_gives_no_verdict(tmp_path, patient):
    other = simulate_patient(Stroke(-1, 130, 35, 0.4, 0.6), Protocol(64, 20, 6, 40), np.random.default_rng(5))
    result = measure_series(tmp_path, patient, other.dsc.data)
    assert result.qc == "warn" and "the same head" in notes(result)
    assert result.metrics["target_mismatch"] is None
    assert "not assessed: it needs a perfusion series that matches the DWI" in answer(result, None).detail


def test_a_mirrored_series_is_named(tmp_path, patient):
    result = measure_series(tmp_path, patient, patient.dsc.data[::-1])
    assert "check left and right" in notes(result) and result.metrics["target_mismatch"] is None


def test_a_ready_map_whose_deficit_lies_opposite_the_core_gives_no_verdict(tmp_path, patient):
    tmax = time_map(patient, 2, 9, patient.truth["hypoperfusion"].data[::-1])
    result = measure(tmp_path, raw_dwi(patient.dwi) | {f"{PERF}_tmax.nii.gz": tmax})
    assert "the core is on the left and the hypoperfusion on the right" in notes(result)
    assert result.qc == "warn" and result.metrics["target_mismatch"] is None
