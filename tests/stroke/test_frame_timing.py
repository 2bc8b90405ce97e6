"""A DSC series is measured at its frames' real times, or not at all."""

import nibabel as nib
import numpy as np
import pytest

from bidsapp.errors import DataError
from tests.stroke.helpers import measure, notes, raw_dwi, select_case, write_files
from tests.stroke.test_select import SERIES, VOLUME

DSC = "sub-1/perf/sub-1_dsc"
EVEN_S = 2.0 * np.arange(12)


def timing(root, sidecar, header_step=1):
    write_files(root, {"sub-1/sub-1_trace.nii.gz": VOLUME, f"{DSC}.json": sidecar})
    nifti = nib.Nifti1Image(SERIES.data, SERIES.affine)
    nifti.header["pixdim"][4] = header_step
    nifti.to_filename(root / f"{DSC}.nii.gz")
    return select_case(root).visits[0].facts


def without_frames(root, patient, lost):
    kept = np.delete(np.arange(40), lost)
    files = {
        f"{DSC}.nii.gz": patient.dsc.with_data(patient.dsc.data[..., kept]),
        f"{DSC}.json": {"VolumeTiming": (1.5 * kept).tolist()},
    }
    return measure(root, raw_dwi(patient.dwi) | files)


@pytest.mark.parametrize(
    ("sidecar", "header_step"),
    [
        ({}, 2),
        ({"RepetitionTime": 2}, 2000),
        ({"VolumeTiming": (EVEN_S + 7).tolist()}, 1),
        ({"VolumeTiming": (EVEN_S * 1000).tolist()}, 1),
        ({"FrameTimesStart": EVEN_S.tolist(), "RepetitionTime": 2.4}, 2.4),
    ],
)
def test_every_way_to_state_the_timing_gives_the_same(tmp_path, sidecar, header_step):
    facts = timing(tmp_path, sidecar, header_step)
    assert facts["tr_s"] == pytest.approx(2) and "frame_times_s" not in facts


@pytest.mark.parametrize(
    ("sidecar", "cause"),
    [
        ({"RepetitionTime": 0.75}, "is 0.75, but its header has 1.5 s"),
        ({"VolumeTiming": [0, 2, 4]}, "3 times for 12 volumes"),
        ({"VolumeTiming": EVEN_S[::-1].tolist()}, "later than the one before"),
        ({"VolumeTiming": (EVEN_S * 10).tolist()}, "steps outside"),
    ],
)
def test_timing_that_contradicts_the_file_is_refused(tmp_path, sidecar, cause):
    with pytest.raises(DataError, match=f"sub-1_dsc.nii.gz: .*{cause}"):
        timing(tmp_path, sidecar, header_step=1.5)


def test_frames_lost_outside_the_first_pass_and_one_within_leave_the_volume(tmp_path, patient):
    whole, gapped = (without_frames(tmp_path, patient, lost) for lost in ([], [5, 6, 17, *range(30, 39)]))
    assert gapped.metrics["hypoperfusion_ml"] == pytest.approx(whole.metrics["hypoperfusion_ml"], rel=0.05)
    assert "interpolated" in notes(gapped) and "interpolated" not in notes(whole)


def test_a_gap_in_the_first_pass_leaves_the_core_and_no_perfusion_number(tmp_path, patient):
    result = without_frames(tmp_path, patient, [14, 15, 16, 17])
    assert "frames are missing between 19.5 and 27 s" in result.failure
    assert "core_ml" in result.metrics and "hypoperfusion_ml" not in result.metrics
