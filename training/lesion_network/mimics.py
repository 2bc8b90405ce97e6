"""What is in the head and could be taken for an acute infarct."""

import numpy as np
from numpy.random import Generator

from bidsapp.imaging.grids import smooth
from bidsapp.imaging.image import Array
from training.lesion_network.phantom import Phantom, column, random_field, soft_step

# The glomus of the choroid plexus, in the right ventricle's atrium.
GLOMUS_MM = (27, -41, 10)


def add_white_matter_disease(phantom: Phantom, rng: Generator) -> None:
    """Patches whose long T2 shines through on the trace, although their ADC is high."""
    white = np.clip(phantom.tissue - phantom.grey, 0, 1)
    depth = soft_step(rng.uniform(35, 60) - phantom.distance_mm((0, -15, 25), (0.85, 1.4, 0.6)), 25)
    field = random_field(phantom.grid, rng.uniform(4, 10), rng)
    if rng.random() < 0.6:
        field = 0.8 * field + 0.6 * field[::-1]
    share = white * soft_step(field + 2.5 * depth - rng.uniform(2.3, 4.5), 1.0)
    _raise_water_content(phantom, share, rng)


def add_old_infarct(phantom: Phantom, shape: Array, rng: Generator) -> None:
    """A cavity with gliosis around it."""
    blurred = smooth(phantom.grid.with_data(shape), 2.5).data
    _raise_water_content(phantom, soft_step(blurred - 0.3, 0.4), rng)
    cavity = soft_step(blurred + 0.15 * random_field(phantom.grid, 5, rng) - rng.uniform(0.45, 1), 0.3)
    cavity *= shape
    phantom.fluid_signal += column(phantom.pure_fluid) * cavity * phantom.tissue
    phantom.tissue_signal *= 1 - cavity
    phantom.tissue = phantom.tissue * (1 - cavity)


def add_choroid_cysts(phantom: Phantom, rng: Generator) -> None:
    """Xanthogranulomas are bright on the trace, and their ADC lies between tissue's and fluid's."""
    level = float(np.median(phantom.tissue_signal[1][phantom.tissue > 0.9]))
    fluid = np.clip(1 - 2 * phantom.tissue, 0, 1)
    for side in rng.permutation([-1, 1])[: rng.integers(1, 3)]:
        is_near = phantom.distance_mm(np.multiply(GLOMUS_MM, [side, 1, 1])) < 9
        centre_mm = phantom.draw_point_mm(fluid * is_near + 1e-3 * is_near, rng)
        cyst = fluid * soft_step(rng.uniform(2.5, 7) - phantom.distance_mm(centre_mm), 2.5)
        weighted = level * rng.uniform(1, 2.1)
        signal = column([weighted * np.exp(phantom.decay * rng.uniform(1.2, 2)), weighted])
        phantom.fluid_signal += cyst * (signal - phantom.fluid_signal)


def add_haematoma(phantom: Phantom, rng: Generator) -> None:
    """A clot in a halo of oedema: dark with a bright rim, or mottled and bright with a dark rim."""
    grid = phantom.grid
    is_deep = smooth(grid.with_data(phantom.tissue), 8).data > 0.75
    centre_mm = phantom.draw_point_mm(is_deep, rng)
    distance_mm = phantom.distance_mm(centre_mm, rng.uniform(0.75, 1.35, 3))
    depth_mm = rng.uniform(7, 25) - distance_mm * np.exp(0.12 * random_field(grid, 12, rng))
    clot = soft_step(depth_mm, 2) * phantom.brain
    halo = soft_step(depth_mm + rng.uniform(2, 10) * (1 - 0.6 * phantom.grey), 3)
    level = column(np.median(phantom.tissue_signal[:, phantom.tissue > 0.9], axis=1))
    _raise_water_content(phantom, halo, rng)

    rim = soft_step(rng.uniform(2.5, 5) - depth_mm + random_field(grid, 8, rng), 2)
    is_dark = rng.random() < 0.7
    inner = rng.uniform(0.12, 0.55) if is_dark else rng.uniform(0.9, 1.8)
    outer = rng.uniform(0.9, 2.2) if is_dark else rng.uniform(0.1, 0.4)
    weighted = (inner + rim * (outer - inner)) * np.exp(rng.uniform(0.25, 0.5) * random_field(grid, 7, rng))
    adc_ratio = rng.uniform(0.45, 1) + 0.15 * random_field(grid, 4, rng)
    signal = level * np.stack([weighted * np.exp(phantom.decay * (adc_ratio - 1)), weighted])
    phantom.tissue_signal += clot * (signal - phantom.tissue_signal)
    phantom.fluid_signal *= 1 - clot
    phantom.core = phantom.core * (1 - halo)
    phantom.haematoma = clot


def _raise_water_content(phantom: Phantom, share: Array, rng: Generator) -> None:
    brightness = rng.uniform(0.85, 1.35)
    adc_ratio = rng.uniform(1.25, 1.9)
    phantom.scale_tissue(share, brightness * np.exp(min(phantom.decay, 1) * (adc_ratio - 1)), brightness)
