"""What the lesion network is given, what it gives, and what is made of that."""

import os
import subprocess
import sys

import numpy as np
import pytest

from benchmarks.dwi_spoiling import turned
from bidsapp.datasets.nifti import read_image
from bidsapp.datasets.stroke_atlas import LESION_NETWORK
from bidsapp.imaging.diffusion import fit_diffusion
from bidsapp.imaging.grids import smooth
from bidsapp.imaging.image import Image, positions_mm, volume_ml, voxel_map
from bidsapp.imaging.shading import fit_shading
from bidsapp.learning.metrics import dice
from bidsapp.simulation.stroke.scanner import B_VALUES
from bidsapp.workflows.stroke import CORE, CORE_PROBABILITY, HEMISPHERES
from bidsapp.workflows.stroke.core import select_lesions
from bidsapp.workflows.stroke.report import answer
from tests.stroke.helpers import measure, notes

TRACE_FILE, ADC_FILE = "sub-1/dwi/sub-1_trace.nii.gz", "sub-1/dwi/sub-1_ADC.nii.gz"


@pytest.fixture(scope="module")
def volunteer(real_data):
    """A real trace and ADC, with a function that gives a soft ball around a point of standard space."""
    result = measure(real_data / "volunteers", label="philips")
    trace, adc = (result.images[f"dwi/desc-preproc_{name}"] for name in ("trace", "ADC"))
    to_standard = result.details["to_standard"]
    everywhere = trace.with_data(np.ones(trace.shape, bool))
    points_mm = positions_mm(everywhere) @ to_standard[:3, :3].T + to_standard[:3, 3]

    def ball(centre_mm, radius_mm):
        inside = voxel_map(np.linalg.norm(points_mm - centre_mm, axis=1) < radius_mm, everywhere)
        return smooth(inside, 1).data

    return trace, adc, ball


def with_infarct(trace, adc, share):
    """A day old: the ADC is down by 40%, and the T2 signal up by 30%."""
    fall = 0.4 * share * adc.data * (adc.data < 1.2e-3)
    brighter = trace.data * (1 + 0.3 * share) * np.exp(1000 * fall)
    return {TRACE_FILE: trace.with_data(brighter), ADC_FILE: adc.with_data(adc.data - fall)}


def test_it_runs_without_pytorch_and_leaves_nothing_in_the_home_folder(tmp_path):
    """ONNX Runtime's telemetry, which is on by default, would leave its identifier there."""
    script = (
        "import sys, numpy; from bidsapp.datasets.stroke_atlas import LESION_NETWORK;"
        "from bidsapp.imaging.lesion_network import run_network;"
        "run_network(numpy.zeros((1, 16, 20, 30), 'float32'), LESION_NETWORK); sys.exit('torch' in sys.modules)"
    )
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("ORT_", "XDG_"))}
    subprocess.run([sys.executable, "-c", script], env=environment | {"HOME": str(tmp_path)}, check=True)
    assert list(tmp_path.iterdir()) == []
    assert LESION_NETWORK.stat().st_size < 5e6


def test_known_shading_is_recovered_around_a_large_infarct(patient):
    brain, infarct = patient.truth["brain"], patient.truth["hypoperfusion"].data
    x, y, z = np.indices(brain.shape) / 64
    field = np.exp(1.5 * x - 2 * (y - 0.5) ** 2 + z)
    noise = np.random.default_rng(0).normal(1, 0.08, brain.shape)
    fitted = fit_shading(brain.with_data(field * noise * np.where(infarct, 2.5, 1)), brain, brain.data)
    np.testing.assert_allclose(fitted.data[brain.data], field[brain.data], rtol=0.08)


def test_a_lesion_counts_whole_if_any_of_it_is_sure():
    probability = np.zeros((9, 1, 1))
    probability[:, 0, 0] = [0.02, 0.6, 0.999, 0.6, 0.02, 0.6, 0.9, 0.02, 0.02]
    kept, doubtful = select_lesions(Image(probability, np.eye(4)))
    assert np.flatnonzero(kept.data).tolist() == [1, 2, 3]
    assert np.flatnonzero(doubtful.data).tolist() == [5, 6]


def test_mirroring_a_real_stroke_mirrors_the_answer(tmp_path, real_data):
    trace, adc = (read_image(next(real_data.glob(f"isles22/**/*0009_*_{end}.nii.gz"))) for end in ("dwi", "adc"))
    plain, mirrored = (
        measure(
            tmp_path, {TRACE_FILE: trace.with_data(trace.data[::step]), ADC_FILE: adc.with_data(adc.data[::step])}
        )
        for step in (1, -1)
    )
    assert (plain.metrics["side"], mirrored.metrics["side"]) == ("left", "right")
    assert dice(plain.images[CORE].data, mirrored.images[CORE].data[::-1]) > 0.95
    assert dice(plain.images[HEMISPHERES].data == 1, mirrored.images[HEMISPHERES].data[::-1] == 2) > 0.98
    assert plain.images[CORE_PROBABILITY].shares_grid(trace)


@pytest.mark.parametrize("degrees", [-20, 90])
def test_a_turned_head_keeps_its_specks(tmp_path, real_data, degrees):
    trace, adc = (read_image(next(real_data.glob(f"isles22/**/*0009_*_{end}.nii.gz"))) for end in ("dwi", "adc"))
    pair = turned(trace.with_data(np.stack([trace.data, adc.data], axis=-1)), degrees).data
    plain = measure(tmp_path, {TRACE_FILE: trace, ADC_FILE: adc})
    result = measure(tmp_path, {TRACE_FILE: trace.with_data(pair[..., 0]), ADC_FILE: adc.with_data(pair[..., 1])})
    assert result.metrics["side"] == "left"
    assert result.metrics["core_ml"] == pytest.approx(plain.metrics["core_ml"], abs=0.5)


@pytest.mark.parametrize("files", [(TRACE_FILE, ADC_FILE), (TRACE_FILE,)], ids=["both", "trace alone"])
def test_a_pontine_infarct_in_a_real_head_is_found_and_placed(tmp_path, volunteer, files):
    trace, adc, ball = volunteer
    share = ball((-7, -24, -32), 7)
    planted = with_infarct(trace, adc, share)
    result = measure(tmp_path, {name: planted[name] for name in files})
    assert (result.metrics["side"], result.metrics["main_territory"]) == ("left", "vertebrobasilar")
    assert dice(result.images[CORE].data, share > 0.5) > 0.7
    assert result.metrics["core_brainstem_ml"] > 0.8 * result.metrics["core_ml"]


def test_one_speck_gives_no_headline_and_no_side(tmp_path, volunteer):
    trace, adc, ball = volunteer
    result = measure(tmp_path, with_infarct(trace, adc, ball((28, 0, 32), 2)))
    assert result.metrics["core_ml"] < 0.2
    assert (result.metrics["side"], result.metrics.get("main_territory")) == ("none", None)
    assert answer(result, None).headline.startswith("No ")


def test_a_haematoma_is_flagged_and_is_no_core(tmp_path, volunteer):
    trace, adc, ball = volunteer
    clot, rim, oedema = (ball((28, -8, 10), radius_mm) for radius_mm in (15, 18, 23))
    files = {
        TRACE_FILE: trace.with_data(trace.data * (1 - 0.7 * clot + 0.5 * (rim - clot))),
        ADC_FILE: adc.with_data(adc.data * (1 - 0.3 * clot + 0.6 * (oedema - rim))),
    }
    result = measure(tmp_path, files)
    assert result.qc == "warn" and "haematoma" in notes(result)
    assert "possible haematoma" in answer(result, None).headline
    assert result.metrics["core_ml"] < 0.2 * rim.sum() * trace.voxel_ml


def test_a_fall_in_all_tissues_adc_is_named_and_measured(tmp_path, patient):
    fitted = fit_diffusion(patient.dwi, B_VALUES)
    fall = np.where(fitted.adc.data < 1.3e-3, fitted.adc.data / 3, 0) * patient.truth["brain"].data
    files = {
        TRACE_FILE: fitted.trace.with_data(fitted.trace.data * np.exp(1000 * fall)),
        ADC_FILE: fitted.adc.with_data(fitted.adc.data - fall),
    }
    result = measure(tmp_path, files)
    assert result.qc == "warn" and answer(result, None).headline == "Diffuse fall in ADC"
    assert result.metrics["core_ml"] > 0.6 * volume_ml(patient.truth["brain"])
