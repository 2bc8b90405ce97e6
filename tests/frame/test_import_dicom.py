"""What scanners put into a DICOM series, and what is lost from one on its way."""

import dcm2niix
import nibabel as nib
import numpy as np
import pytest
from pydicom import Dataset

from bidsapp.cli.importer import main
from bidsapp.datasets.files import read_json, write_json
from bidsapp.datasets.philips import display_factor
from tests.dicom import write_series
from tests.support import bids_errors

FRAMES = 12
# Each volume holds 100 and its own number.
SERIES = np.broadcast_to(100 + np.arange(FRAMES)[:, None, None, None], (FRAMES, 4, 8, 8))
VOLUME = SERIES[0]


def imported(folder, *arguments):
    return main([str(folder / "bids"), "--participant", "01", *map(str, arguments)])


def values(folder, suffix):
    """One for each volume."""
    (path,) = folder.glob(f"bids/sub-01/*/*_{suffix}.nii.gz")
    return np.ravel(nib.load(path).get_fdata()[0, 0, 0]).tolist()


def timing(folder):
    sidecar = read_json(folder / "bids/sub-01/perf/sub-01_dsc.json")
    return {key: sidecar[key] for key in ("RepetitionTime", "VolumeTiming", "FrameTimesStart") if key in sidecar}


def philips_scaling(z, t):
    tags = Dataset()
    tags.update({"Manufacturer": "Philips", "RescaleSlope": 0.01, "RescaleIntercept": 0})
    tags.private_block(0x2005, "Philips MR Imaging DD 001", create=True).add_new(0x0E, "FL", 4.0)
    return tags


def clock(seconds):
    minutes, second = divmod(seconds % 86_400, 60)
    return {"AcquisitionTime": f"{minutes // 60:02.0f}{minutes % 60:02.0f}{second:06.3f}"}


def timed(z, t):
    return clock(40_000 + 1.5 * t)


def triggered(z, t):
    return {"Manufacturer": "Philips", "TriggerTime": 1500 * t}


def echoes(z, t):
    return {"EchoTime": (20, 100)[t], "EchoNumbers": t + 1, "ScanningSequence": "SE"}


@pytest.mark.parametrize(
    ("flag", "suffix", "value"),
    [("--adc", "ADC", 1), ("--tmax", "tmax", 1), ("--cbf", "cbf", 1), ("--t1w", "T1w", 25), ("--dwi", "dwi", 25)],
)
def test_a_philips_map_is_as_displayed_and_a_signal_is_not(tmp_path, flag, suffix, value):
    assert imported(tmp_path, flag, write_series(tmp_path / "in", VOLUME, tags=philips_scaling)) == 0
    assert values(tmp_path, suffix) == pytest.approx([value])


@pytest.mark.parametrize("is_floating_point", "yn")
def test_a_philips_map_that_was_converted_elsewhere_comes_to_its_displayed_values(tmp_path, is_floating_point):
    source = write_series(tmp_path / "in", VOLUME, tags=philips_scaling)
    dcm2niix.main(["-g", "i", "-p", is_floating_point, "-f", "map", "-o", str(tmp_path), str(source)])
    factor = display_factor(tmp_path / "map.nii", read_json(tmp_path / "map.json"))
    assert factor * nib.load(tmp_path / "map.nii").get_fdata() == pytest.approx(1)


def test_the_late_echo_of_a_dual_echo_series_is_the_t2w(tmp_path):
    assert imported(tmp_path, "--t2w", write_series(tmp_path / "in", SERIES[:2], tags=echoes)) == 0
    assert values(tmp_path, "T2w") == [101]


def test_a_proton_density_series_is_no_t2w(tmp_path, capsys):
    assert imported(tmp_path, "--t2w", write_series(tmp_path / "in", VOLUME, tags=echoes)) == 65
    assert "20 ms gives a proton-density scan" in capsys.readouterr().err


def test_an_overlay_is_left_out(tmp_path):
    caliper = Dataset()
    elements = {
        0x10: ("US", 8),
        0x11: ("US", 8),
        0x50: ("SS", [1, 1]),
        0x100: ("US", 1),
        0x3000: ("OW", b"\1" * 8),
    }
    for element, (representation, value) in elements.items():
        caliper.add_new((0x6000, element), representation, value)
    source = write_series(tmp_path / "in", VOLUME, tags=lambda z, t: caliper if z == 2 else {})
    assert imported(tmp_path, "--t2w", source) == 0
    assert values(tmp_path, "T2w") == [100]


def test_a_trace_pair_needs_no_b_values_beside_the_scanners_adc(tmp_path, capsys):
    pair, adc = write_series(tmp_path / "pair", SERIES[:2]), write_series(tmp_path / "adc", VOLUME)
    assert imported(tmp_path, "--dwi", pair) == 66
    assert "--adc" in capsys.readouterr().err
    for flag in ("--dwi", "--trace"):
        assert imported(tmp_path, flag, pair, "--adc", adc) == 0
        assert values(tmp_path, "trace") == [100, 101]
    assert not bids_errors(tmp_path / "bids")


@pytest.mark.parametrize(
    ("tags", "step_s"),
    [
        pytest.param(timed, 1.5, id="timed"),
        pytest.param(triggered, 1.5, id="trigger times"),
        pytest.param(lambda z, t: {}, 1.5, id="no times"),
        pytest.param(lambda z, t: clock(40_000 + int(1.5 * t)), 1.5, id="whole seconds"),
        pytest.param(lambda z, t: clock(1.5 * t - 6), 1.5, id="midnight"),
        pytest.param(lambda z, t: clock(40_000 + 3 * t), 3, id="two shots"),
    ],
)
def test_a_whole_dsc_series_has_its_true_step_in_sidecar_and_header(tmp_path, tags, step_s):
    assert imported(tmp_path, "--dsc", write_series(tmp_path / "in", SERIES, tags=tags)) == 0
    assert values(tmp_path, "dsc") == list(range(100, 100 + FRAMES))
    assert timing(tmp_path) == {"RepetitionTime": step_s}
    assert nib.load(tmp_path / "bids/sub-01/perf/sub-01_dsc.nii.gz").header["pixdim"][4] == step_s


@pytest.mark.parametrize("tags", [timed, triggered])
@pytest.mark.parametrize("lost", [[5], [3, 4, 5, 6]])
def test_after_lost_volumes_the_others_keep_their_times(tmp_path, tags, lost):
    source = write_series(tmp_path / "in", SERIES, tags=tags, is_lost=lambda z, t: t in lost)
    assert imported(tmp_path, "--dsc", source, "--repetition-time", 1.5) == 64
    assert imported(tmp_path, "--dsc", source) == 0
    assert timing(tmp_path) == {"VolumeTiming": [1.5 * (value - 100) for value in values(tmp_path, "dsc")]}


def test_a_converters_frame_times_are_taken_from_a_sidecar_too(tmp_path):
    nib.save(nib.Nifti1Image(SERIES[:4].T.astype(np.int16), np.eye(4)), tmp_path / "pwi.nii")
    sidecar = {"RepetitionTime": 2, "RepetitionTimeExcitation": 1.5, "FrameTimesStart": [0, 1.5, 4.5, 6]}
    write_json(tmp_path / "pwi.json", sidecar)
    assert imported(tmp_path, "--dsc", tmp_path / "pwi.nii") == 0
    assert timing(tmp_path) == {"VolumeTiming": [0, 1.5, 4.5, 6]}


@pytest.mark.parametrize(
    ("tags", "is_lost", "cause"),
    [
        (timed, lambda z, t: (z, t) == (2, 7), "slices are missing"),
        (timed, lambda z, t: z == 1, "slices are missing"),
        (timed, lambda z, t: t == 2 * z + 1, "slices are missing"),
        (lambda z, t: {}, lambda z, t: t == 5, "volumes are missing"),
        (
            lambda z, t: timed(z, t) | {"Manufacturer": "GE MEDICAL SYSTEMS"},
            lambda z, t: t == 5,
            "volumes are missing",
        ),
        (lambda z, t: timed(z, 5 * t % FRAMES), lambda z, t: False, "order of the volumes is unknown"),
    ],
)
def test_a_dsc_series_that_cannot_be_timed_is_refused_with_the_cause(tmp_path, capsys, tags, is_lost, cause):
    assert imported(tmp_path, "--dsc", write_series(tmp_path / "in", SERIES, tags=tags, is_lost=is_lost)) == 65
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "bids").exists()
