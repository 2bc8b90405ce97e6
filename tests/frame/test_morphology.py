"""Morphology works within a mask's box. The oracle measures every distance on the whole grid."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from bidsapp.imaging.image import Image
from bidsapp.imaging.masks import depth_mm, dilate

SPACING_MM = (1.0, 1.5, 4.0)


def distance_to(target):
    everywhere = np.argwhere(np.ones(target.shape)) * SPACING_MM
    distances = cdist(everywhere, np.argwhere(target) * SPACING_MM)
    return distances.min(axis=1, initial=np.inf).reshape(target.shape)


@pytest.mark.parametrize("box", [np.s_[4:10, 5:9, 2:4], np.s_[:5, 8:, :], np.s_[:0], np.s_[:]])
@pytest.mark.parametrize("density", [0.8, 1])
def test_depth_and_dilation_are_those_of_the_whole_grid(box, density):
    data = np.zeros((16, 13, 6), bool)
    data[box] = np.random.default_rng(0).random(data[box].shape) < density
    mask = Image(data, np.diag([*SPACING_MM, 1]))
    np.testing.assert_allclose(depth_mm(mask), distance_to(~data))
    np.testing.assert_array_equal(dilate(mask, 4.2).data, distance_to(data) <= 4.2)
