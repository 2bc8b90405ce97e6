"""Registration to the template, against poses that are known."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from bidsapp.datasets.atlas_heads import load_heads, reference_head
from bidsapp.datasets.atlases import find_atlas
from bidsapp.errors import DataError
from bidsapp.imaging.grids import resample
from bidsapp.imaging.heads import BRAIN_LEVEL
from bidsapp.imaging.image import apply_affine, positions_mm
from bidsapp.imaging.standard_space import check_fit, register_to_template, template_midline, tissue_fraction
from bidsapp.simulation.stroke.head import Stroke, make_head
from bidsapp.simulation.stroke.scanner import T2_SIGNAL, axial_grid


def pose(degrees, scale=1.1):
    """A map from a scan to standard space."""
    matrix = np.eye(4)
    matrix[:3, :3] = scale * Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    matrix[:3, 3] = (4, -22, 10)
    return matrix


def trace_of_colin(to_standard, lesion_gain=1):
    """Another head than the template, with a trace's dark fluid, and most of one hemisphere that much brighter."""
    head, grid = load_heads(find_atlas("adult"))["colin27"], axial_grid(80, 32, 5)
    trace = np.minimum(head.t1w.data / BRAIN_LEVEL, 0.85) * head.brain.data
    trace[58:, 30:95] *= lesion_gain
    brain = resample(head.brain, grid, to_standard)
    return resample(head.t1w.with_data(trace), grid, to_standard), brain.with_data(brain.data > 0.5)


def fit(trace, brain):
    return register_to_template(tissue_fraction(trace, None, brain), brain, reference_head())


@pytest.mark.parametrize(
    ("degrees", "scale", "lesion_gain"),
    [((-15, 8, 20), 1.1, 3), ((20, -5, -85), 1.1, 1), ((0, 0, 10), 1.6, 1)],
    ids=["huge infarct", "on its side", "newborn's size"],
)
def test_a_known_pose_is_recovered(degrees, scale, lesion_gain):
    truth = pose(degrees, scale)
    trace, brain = trace_of_colin(truth, lesion_gain)
    found = fit(trace, brain)
    check_fit(found)
    points_mm = positions_mm(brain)
    errors_mm = np.abs(apply_affine(found.to_standard, points_mm) - apply_affine(truth, points_mm)).mean(axis=0)
    assert errors_mm[0] < 1.5 and errors_mm.max() < 3


@pytest.mark.parametrize(("degrees", "cause"), [((0, 0, 180), "back to front"), ((0, 180, 0), "upside down")])
def test_a_header_that_turns_the_brain_round_is_refused(degrees, cause):
    with pytest.raises(DataError, match=cause):
        check_fit(fit(*trace_of_colin(pose(degrees))))


def test_what_is_not_shaped_like_a_brain_is_refused():
    grid = axial_grid(80, 32, 5)
    cross = np.zeros(grid.shape, bool)
    cross[12:68, 33:47, 4:28] = cross[33:47, 8:72, 4:28] = True
    with pytest.raises(DataError, match="does not fit the template"):
        check_fit(fit(grid.with_data(cross.astype(np.float32)), grid.with_data(cross)))


def test_the_midline_of_a_simulated_head_is_found():
    head, grid = make_head(Stroke(1, 220, 180, 0, 0.6), np.random.default_rng(3)), axial_grid(64, 30, 5)
    to_head = pose((8, -9, 25), 1)
    to_head[:3, 3] = (7, -5, 2)
    trace = resample(head.mixture(**T2_SIGNAL | {"csf": 0}, core=600), grid, to_head)
    brain = grid.with_data(resample(head["brain"], grid, to_head).data > 0.5)
    midline = template_midline(fit(trace, brain).to_standard)
    assert np.degrees(np.arccos(to_head[0, :3] @ midline.normal)) < 2
    assert midline.offset_mm == pytest.approx(-to_head[0, 3], abs=1.5)
