"""Diffusion files that are not what their names or b-values say. Stroke and rodent share this reading."""

import json

import numpy as np
import pytest

from bidsapp.datasets.diffusion import diffusion_facts, find_diffusion, read_b_values, read_diffusion
from bidsapp.datasets.index import Dataset
from bidsapp.datasets.nifti import read_series
from bidsapp.errors import DataError
from bidsapp.imaging.diffusion import fit_diffusion
from bidsapp.imaging.odd_volumes import find_odd_volumes
from bidsapp.simulation.rodent import write_rat
from bidsapp.simulation.rodent.anatomy import Rat
from bidsapp.simulation.stroke import Protocol, simulate_patient
from bidsapp.simulation.stroke.head import Stroke
from bidsapp.simulation.stroke.scanner import B_VALUES
from tests.stroke.helpers import measure, write_files
from tests.test_diffusion import ADC, participant, weighted

DWI = "sub-1/dwi/sub-1"


def raw_series(root, label):
    subject = Dataset(root, validate=False).participant(label)
    scan = find_diffusion(subject, subject.sessions[0])["dwi"]
    return read_series(scan.path), np.array(read_b_values(scan))


@pytest.fixture(scope="module")
def human():
    patient = simulate_patient(Stroke(1, 200, 120, 0.4, 0.55), Protocol(64, 20, 6, 20), np.random.default_rng(3))
    return patient.dwi, np.array(B_VALUES, float), patient.truth["brain"]


@pytest.fixture(scope="module", params=["human", "rat", "real"])
def scan(request, tmp_path_factory):
    """A series that starts with its least weighted volume, and its b-values."""
    if request.param == "human":
        return request.getfixturevalue("human")[:2]
    if request.param == "real":
        return raw_series(request.getfixturevalue("real_data") / "volunteer", "toshiba")
    root, rng = tmp_path_factory.mktemp("rat"), np.random.default_rng(3)
    write_rat(root, "1", Rat.draw(rng, "left"), rng, times=[60])
    return raw_series(root, "1")


def read(root, files):
    write_files(root, files)
    scans = find_diffusion(Dataset(root, validate=False).participant("1"), None)
    diffusion_facts(scans)
    return read_diffusion(scans)


def test_a_sound_series_has_no_odd_volume(scan):
    assert find_odd_volumes(*scan) == {}


@pytest.mark.parametrize(
    ("kind", "is_listed_weighted"),
    [("an ADC map", True), ("an ADC map", False), ("unweighted", True), ("weighted", False), ("blank", True)],
)
def test_an_odd_volume_is_named_and_changes_nothing(tmp_path, scan, kind, is_listed_weighted):
    series, b_values = scan
    expected = fit_diffusion(series, b_values).adc.data
    volume = {
        "an ADC map": np.round(1e6 * expected.clip(0, 4e-3)),
        "unweighted": series.data[..., 0],
        "weighted": series.data[..., -1],
        "blank": 0 * expected,
    }[kind]
    b_values = [*b_values, b_values[-1 if is_listed_weighted else 0]]
    files = {
        f"{DWI}_dwi.nii.gz": series.with_data(np.concatenate([series.data, volume[..., None]], axis=3)),
        f"{DWI}_dwi.bval": " ".join(map(str, b_values)),
    }
    diffusion, (note,) = read(tmp_path, files)
    assert f"volume {len(b_values)} " in note and f"is {kind}," in note
    np.testing.assert_allclose(diffusion.adc.data, expected, atol=1e-8)


def test_b_values_in_the_wrong_order_are_refused(tmp_path):
    subject = participant(tmp_path, {f"{DWI}_dwi": weighted(0, 1000), f"{DWI}_dwi.bval": "1000 0"})
    with pytest.raises(DataError, match=r"sub-1_dwi.nii.gz: .*volume 1 \(b = 1000\) is unweighted"):
        read_diffusion(find_diffusion(subject, None))


def test_an_adc_passes_and_an_exponential_adc_under_its_name_does_not(tmp_path, scan):
    fitted = fit_diffusion(*scan)
    files = {f"{DWI}_trace.nii.gz": fitted.trace, f"{DWI}_ADC.nii.gz": fitted.adc}
    np.testing.assert_array_equal(read(tmp_path, files)[0].adc.data, fitted.adc.data)
    exponential = fitted.adc.with_data(np.exp(-fitted.adc_b * fitted.adc.data) * (fitted.adc.data > 0))
    with pytest.raises(DataError, match=r"sub-1_ADC.nii.gz: .*exponential"):
        read(tmp_path, {f"{DWI}_ADC.nii.gz": exponential})


def test_an_exponential_adc_without_a_trace_is_refused(tmp_path, human):
    series, b_values, brain = human
    exponential = np.exp(-1000 * fit_diffusion(series, b_values).adc.data) * brain.data
    with pytest.raises(DataError, match=r"sub-1_ADC.nii.gz: .*exponential"):
        measure(tmp_path, {f"{DWI}_ADC.nii.gz": brain.with_data(exponential)})


def test_a_real_b0_image_named_adc_is_refused_without_a_sidecar(tmp_path, real_data):
    fitted = fit_diffusion(*raw_series(real_data / "volunteers", "philips"))
    b0 = fitted.b0.with_data(fitted.b0.data * 900 / np.percentile(fitted.b0.data, 90))
    with pytest.raises(DataError, match=r"sub-1_ADC.nii.gz: .*b = 0 image"):
        read(tmp_path, {f"{DWI}_trace.nii.gz": fitted.trace, f"{DWI}_ADC.nii.gz": b0})


@pytest.mark.parametrize("sidecar", [{"SeriesDescription": "sB0"}, {"ImageType": ["DERIVED", "PRIMARY", "EADC"]}])
def test_a_map_that_the_scanner_called_something_else_is_refused(tmp_path, sidecar):
    subject = participant(tmp_path, {f"{DWI}_rec-ADC_dwi": ADC, f"{DWI}_rec-ADC_dwi.json": json.dumps(sidecar)})
    with pytest.raises(DataError, match=f"rec-ADC_dwi.nii.gz: {next(iter(sidecar))}.*not an ADC map"):
        diffusion_facts(find_diffusion(subject, None))


@pytest.mark.parametrize(
    "b_values",
    [
        {"acq-trace_dwi": (0, 1000)},
        {"trace": (0, 1000)},
        {"acq-tensor_dwi": (0, 1000)},
        {"DWI": (0, 1000)},
        {"run-1_dwi": (0,), "run-2_dwi": (1000,)},
        {"acq-b0_dwi": (0, 0), "acq-x_dwi": (1000,), "acq-y_dwi": (1000,)},
        {"run-1_dwi": (0, 1000), "run-2_dwi": (0, 2500)},
    ],
)
def test_the_b_values_decide_what_is_a_series(tmp_path, b_values):
    files = {f"{DWI}_{name}": weighted(*each) for name, each in b_values.items()}
    files |= {f"{DWI}_{name}.bval": " ".join(map(str, each)) for name, each in b_values.items()}
    diffusion, _ = read_diffusion(find_diffusion(participant(tmp_path, files), None))
    np.testing.assert_allclose(diffusion.adc.data, ADC, 1e-4)
    assert (diffusion.trace_b, diffusion.has_clinical_adc) == (1000, True)


def test_files_with_other_echo_times_are_not_joined(tmp_path):
    files = {}
    for name, b, echo_s in ((f"{DWI}_run-1_dwi", 0, 0.06), (f"{DWI}_run-2_dwi", 1000, 0.1)):
        files |= {name: weighted(b), f"{name}.bval": str(b), f"{name}.json": json.dumps({"EchoTime": echo_s})}
    assert list(find_diffusion(participant(tmp_path, files), None)) == ["trace"]


def test_a_ready_trace_tells_the_b_value_of_its_adc(tmp_path):
    files = {f"{DWI}_trace": weighted(2500), f"{DWI}_trace.bval": "2500", f"{DWI}_ADC": ADC}
    diffusion, _ = read_diffusion(find_diffusion(participant(tmp_path, files), None))
    assert (diffusion.trace_b, diffusion.has_clinical_adc) == (2500, False)
