"""The spoiling suite of `benchmarks.stroke_core`, on one simulated and one real scan."""

from contextlib import suppress

import numpy as np
import pytest

from benchmarks.dwi_spoiling import HEAVY, MILD, is_unmoved
from bidsapp.datasets.nifti import read_series
from bidsapp.errors import DataError
from tests.stroke.helpers import measure, raw_dwi


@pytest.fixture(scope="module", params=["simulated stroke", "real volunteer"])
def scan(request, tmp_path_factory, patient):
    """The series, a function that measures it or a changed one, and its own result."""
    series, b_values = patient.dwi, {}
    if request.param == "real volunteer":
        path = request.getfixturevalue("real_data") / "volunteers/sub-canonTilted/dwi/sub-canonTilted_dwi.nii.gz"
        series = read_series(path)
        b_values = {"sub-1/dwi/sub-1_dwi.bval": path.with_suffix("").with_suffix(".bval").read_text()}

    def measured(changed):
        return measure(tmp_path_factory.mktemp("spoiled"), raw_dwi(changed) | b_values)

    return series.with_data(series.data.astype(np.float32)), measured, measured(series)


def test_the_clean_scan_passes(scan):
    assert scan[2].qc == "pass"


@pytest.mark.parametrize("change", MILD)
def test_mild_damage_does_not_move_the_core(scan, change):
    series, measured, clean = scan
    result = measured(MILD[change](series))
    assert is_unmoved(result.metrics["core_ml"], clean.metrics["core_ml"])
    assert (result.metrics["side"] == "none") == (clean.metrics["side"] == "none")


@pytest.mark.parametrize("change", HEAVY)
def test_heavy_damage_does_not_move_it_either_or_does_not_pass(scan, change):
    series, measured, clean = scan
    with suppress(DataError):  # a refusal does not pass
        result = measured(HEAVY[change](series))
        assert result.qc != "pass" or is_unmoved(result.metrics["core_ml"], clean.metrics["core_ml"])
